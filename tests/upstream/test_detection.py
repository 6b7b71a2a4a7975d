import pytest


def listing(owner):
    return {"/v1/models": {"data": [{"id": "m", "owned_by": owner}]}}


@pytest.mark.parametrize(
    ("pages", "dialect"),
    [
        (listing("vllm"), "vllm"),
        (listing("sglang"), "sglang"),
        (listing("xinference"), "xinference"),
        (listing("llamacpp"), "llamacpp"),
        (listing("library"), "ollama-native"),
        (listing("me"), "llama-cpp-python"),
        (listing("local"), "transformers"),
        (listing("org/model") | {"/info": {"router": "text-generation-router", "max_total_tokens": 9}}, "tgi"),
        ({"/v1/models": {"data": []}, "/v1/cluster/version": {"full-revisionid": "a"}}, "xinference"),
        (listing("someone") | {"/info": {"name": "other"}}, "openai"),
        ({}, "openai"),
    ],
)
async def test_a_server_is_recognised_once(start, backend, pages, dialect):
    backend.pages = pages
    proxy = await start(main={"dialect": "auto"})
    assert (await proxy.ask()).headers["x-samestream-dialect"] == dialect
    backend.pages = listing("library")
    assert (await proxy.ask()).headers["x-samestream-dialect"] == dialect


@pytest.mark.parametrize("loading", [503, 401, {"data": []}])
async def test_a_failed_attempt_is_not_remembered(start, backend, loading):
    backend.pages = {"/v1/models": loading}
    proxy = await start(main={"dialect": "auto"})
    assert (await proxy.ask()).headers["x-samestream-dialect"] == "openai"
    backend.pages = listing("vllm")
    assert (await proxy.ask()).headers["x-samestream-dialect"] == "vllm"


async def test_the_proxy_may_start_first_and_the_server_may_change(start, backend, new_backend):
    await backend.stop()
    proxy = await start(main={"dialect": "auto"})
    for owner in ("vllm", "llamacpp"):
        assert (await proxy.ask()).status == 502
        later = await new_backend(backend.port)
        later.pages = listing(owner)
        assert (await proxy.ask()).headers["x-samestream-dialect"] == owner
        await later.stop()
