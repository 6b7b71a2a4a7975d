"""Real servers' own routes, embeddings and model lists, through the proxy."""

import contextlib
import subprocess
import urllib.error

import anthropic
import httpx
import openai
import pytest

from tests.live import servers
from tests.live.conftest import CHOSEN, proxied

WIDTH = 576
FILL_IN = [
    word
    for name, token in (("pre", 3), ("suf", 4), ("mid", 5))
    for word in ("--override-kv", f"tokenizer.ggml.fim_{name}_token_id=int:{token}")
]
FOR_EMBEDDINGS = {
    "llama-server": ["--embeddings", "--pooling", "mean", "-b", "64", "-ub", "64", *FILL_IN],
    "vllm": ["--runner", "pooling", "--no-enable-auto-tool-choice"],
}
ADMINISTRATION = {
    "llama-server": ["/slots", "/metrics/../slots"],
    "vllm": ["/server_info", "/openapi.json"],
    "xinference": ["/v1/workers", "/v1/cluster/info", "/v1/model_registrations/LLM"],
}


def status_of(url, body=None):
    try:
        servers.call(url, body)
    except urllib.error.HTTPError as error:
        with contextlib.closing(error):
            return error.code
    return 200


def test_administration_stays_closed(live):
    live.only(*ADMINISTRATION)
    assert {status_of(live.url + path) for path in ADMINISTRATION[live.name]} == {404}


def test_anthropics_model_list_has_the_window(live):
    live.only("llama-server", "vllm", "xinference")
    with anthropic.Anthropic(base_url=live.url, api_key="none") as client:
        assert [model.max_input_tokens for model in client.models.list()] == [2048]


def test_xinferences_client_aborts_a_request_and_its_tokens_are_counted(live):
    live.only("xinference")
    program = f"""
from xinference.client import Client
client = Client({live.url!r})
settings = {{"stream": True, "max_tokens": 900, "request_id": "mine"}}
messages = [{{"role": "user", "content": "Tell me a long story."}}]
chunks = client.get_model("smol").chat(messages, generate_config=settings)
seen = 0
try:
    for chunk in chunks:
        seen += 1
        if seen == 3:
            print(client.abort_request("smol", "mine"))
except Exception as error:
    print(error)
print(seen)"""
    python = servers.xinference(0)[0][0].with_name("python")
    printed = subprocess.run([python, "-c", program], capture_output=True, text=True, check=True).stdout.splitlines()
    assert "DONE" in printed[0] and "failed" in printed[1] and int(printed[-1]) < 200, printed
    with anthropic.Anthropic(base_url=live.url, api_key="none") as client:
        asked = {"model": "smol", "messages": [{"role": "user", "content": "Hi"}]}
        count = client.messages.count_tokens(**asked).input_tokens
        assert count == client.messages.create(**asked, max_tokens=1).usage.input_tokens
    assert servers.call(f"{live.url}/anthropic/v1/messages", asked | {"max_tokens": 2})["type"] == "message"


@pytest.mark.parametrize("name", [name for name in FOR_EMBEDDINGS if name in CHOSEN])
def test_embeddings_and_the_servers_own_routes(name):
    with (
        servers.running(name, options=FOR_EMBEDDINGS[name], ready_at="/v1/models") as direct,
        proxied("--upstream", direct, "--journal", "off") as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client,
    ):
        asked = {"model": "smol", "input": "The sea"}
        assert len(servers.call(f"{url}/v1/embeddings", asked | {"encoding_format": None})["data"]) == 1
        assert len(client.embeddings.create(**asked, dimensions=WIDTH).data[0].embedding) == WIDTH
        with pytest.raises(openai.BadRequestError, match=f"vectors have {WIDTH}"):
            client.embeddings.create(**asked, dimensions=64)
        with pytest.raises(openai.BadRequestError) as refusal:
            client.embeddings.create(model="smol", input="sea " * (3000 if name == "vllm" else 200))
        assert refusal.value.code == "context_length_exceeded"
        if name == "vllm":
            assert len(servers.call(f"{url}/pooling", asked)["data"]) == 1
            pair = {"model": "smol", "text_1": "The sea", "text_2": "The sea"}
            assert servers.call(f"{url}/score", pair)["data"][0]["score"] == pytest.approx(1, abs=0.01)
        else:
            gap = {"input_prefix": "def f():", "input_suffix": "", "n_predict": 2}
            assert servers.call(f"{url}/infill", gap)["tokens_predicted"] > 0
            assert servers.call(f"{url}/props")["total_slots"] > 0


@pytest.mark.parametrize("name", sorted({"vllm", "llama-server"} & {name for name, url in CHOSEN.items() if not url}))
def test_the_servers_key_guards_every_relayed_route(name):
    path, body = (
        ("/invocations", {"model": "smol", "prompt": "Hi", "max_tokens": 1}) if name == "vllm" else ("/models", None)
    )

    def status(url, key):
        headers = {"authorization": f"Bearer {key}"}
        return httpx.request("POST" if body else "GET", url + path, json=body, headers=headers, timeout=60).status_code

    with (
        servers.running(name, options=["--api-key", "secret"], ready_at="/health") as direct,
        proxied("--upstream", direct, "--journal", "off") as url,
    ):
        assert status(url, "wrong") in (401, 404)  # without a key, the proxy may not yet know the server's routes
        assert [status(direct, "wrong"), status(url, "secret"), status(url, "wrong")] == [200, 200, 401]
