import json
import re

import pytest

from samestream.core.errors import ApiError
from tests.support.offline import HI, PACKS, normalize_text, outgoing

OPENAI = {"temperature": 0, "seed": 42, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
VLLM = OPENAI | {"top_k": -1, "min_p": 0, "repetition_penalty": 1}
LLAMA = OPENAI | {"top_k": 0, "min_p": 0, "repeat_penalty": 1}
SILENCE = {
    "openai": OPENAI,
    "ollama": OPENAI,
    "vllm": VLLM,
    "sglang": VLLM,
    "xinference": OPENAI | {"repetition_penalty": 1},
    "tgi": {"temperature": 0, "seed": 42},
    "transformers": {"temperature": 0, "seed": 42, "top_p": 1, "frequency_penalty": 0, "max_tokens": 8192},
    "llama-cpp-python": LLAMA | {"mirostat_mode": 0},
    "llamacpp": LLAMA
    | {"typical_p": 1, "tfs_z": 1, "top_n_sigma": -1, "mirostat": 0, "cache_prompt": False}
    | {"dry_multiplier": 0, "xtc_probability": 0, "dynatemp_range": 0},
}


def sent(dialect, **fields):
    body = outgoing(dialect, **fields).body
    return {name: value for name, value in body.items() if name not in ("model", "messages", "request_id", "rid")}


@pytest.mark.parametrize("dialect", SILENCE)
def test_silence_means_greedy_and_neutral(dialect):
    assert sent(dialect, temperature=None) == outgoing(dialect).injected == SILENCE[dialect]


@pytest.mark.parametrize("dialect", SILENCE)
def test_untouched_injects_nothing(dialect):
    assert sent(dialect, rules=[{"sampling": "untouched"}]) == {}


@pytest.mark.parametrize("asks", [{"n": 2}, {"top_p": 0.5}, {"temperature": 1}])
def test_a_client_that_asks_for_sampling_gets_it(asks):
    assert sent("vllm", **asks) == VLLM | {"temperature": 1} | asks


def test_varied_keeps_the_clients_seed():
    assert sent("vllm", seed=7, rules=[{"sampling": "varied"}])["seed"] == 7


@pytest.mark.parametrize(
    ("dialect", "asked", "expected"),
    [
        (
            "openai",
            {"max_completion_tokens": 7, "repeat_penalty": 1.2},
            {"max_completion_tokens": 7, "repeat_penalty": 1.2},
        ),
        ("ollama", {"max_completion_tokens": 7}, {"max_tokens": 7, "max_completion_tokens": None}),
        ("tgi", {"max_completion_tokens": 7, "max_tokens": 9}, {"max_tokens": 7, "max_completion_tokens": None}),
        ("vllm", {"repeat_penalty": 1.2, "top_k": 0}, {"repetition_penalty": 1.2, "repeat_penalty": None, "top_k": -1}),
        ("vllm", {"top_p": 0, "stop_token_ids": 2}, {"top_p": 0.00001, "stop_token_ids": [2]}),
        ("llamacpp", {"repetition_penalty": 1.2, "mirostat_mode": 2}, {"repeat_penalty": 1.2, "mirostat": 2}),
        ("llamacpp", {"repeat_last_n": 9, "typical_p": 0.5}, {"repeat_last_n": 9, "typical_p": 0.5}),
        ("llamacpp", {"rules": [{"defaults": {"cache_prompt": True}}]}, {"cache_prompt": True}),
        ("llama-cpp-python", {"mirostat": 2, "top_k": -1}, {"mirostat_mode": 2, "mirostat": None, "top_k": 0}),
        ("llama-cpp-python", {"prompt": ["a"], "stream": True}, {"prompt": "a", "stream_options": None}),
        ("xinference", {"top_k": -1, "temperature": 1, "logit_bias": {}}, {"top_k": 0, "logit_bias": None}),
        ("xinference", {"stop": "a", "stream": True}, {"stop": None}),
        ("xinference", {"stop": "a"}, {"stop": ["a"]}),
        ("tgi", {"repetition_penalty": 1.1, "stop": list("abcde")}, {"presence_penalty": -0.9, "stop": list("abcd")}),
        ("tgi", {"temperature": 0.5, "top_p": 0.9, "stop": ""}, {"top_p": 0.9, "stop": None}),
        ("transformers", {"repetition_penalty": 1.1, "frequency_penalty": 0}, {"frequency_penalty": 0.1}),
        ("transformers", {"client_metadata": {}, "top_k": 5}, {"client_metadata": None, "top_k": None}),
    ],
)
def test_values_are_translated(dialect, asked, expected):
    body = sent(dialect, **asked)
    assert {name: body.get(name) for name in expected} == expected


def test_transformers_is_told_to_sample_and_keeps_the_clients_own_settings():
    body = sent("transformers", temperature=0.7, top_k=5, generation_config='{"min_p": 0.1, "max_new_tokens": 3}')
    expected = {"do_sample": True, "top_k": 5, "min_p": 0.1, "typical_p": 1, "max_new_tokens": 3}
    assert json.loads(body["generation_config"]) == expected and "max_tokens" not in body


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        ("tgi", {"type": "json", "value": {"type": "array"}}),
        ("llama-cpp-python", {"type": "json_object", "schema": {"type": "array"}}),
    ],
)
def test_response_formats(dialect, expected):
    wanted = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"type": "array"}}}
    assert sent(dialect, response_format=wanted)["response_format"] == expected


def test_messages_are_reshaped():
    parts = [{"type": "text", "text": word} for word in "ab"]
    pictured = {"role": "user", "content": [parts[0], {"type": "image_url", "image_url": {"url": "x"}}]}
    called = {"role": "assistant", "tool_calls": [{"id": "1"}]}
    messages = [{"role": "developer", "content": parts}, pictured, called | {"content": ""}, *HI]
    assert outgoing("tgi", messages=messages).body["messages"] == [
        {"role": "system", "content": "a\nb"},
        pictured,
        called,
        *HI,
    ]
    assert outgoing("openai", messages=messages).body["messages"] == messages


def test_what_a_backend_does_not_honour_is_named():
    assert outgoing("ollama", n=2, repeat_penalty=1.3, top_k=0).ignored == ["n", "repeat_penalty"]
    assert outgoing("transformers", odd=1).ignored == ["odd"]
    assert outgoing("xinference").ignored == []
    assert outgoing("xinference", temperature=1).ignored == ["seed"]
    assert outgoing("xinference", {"model_engine": "llama.cpp"}, temperature=1).ignored == []


@pytest.mark.parametrize("dialect", PACKS.dialects)
def test_a_wrong_score_is_refused(dialect):
    if dialect in ("openai", "vllm", "sglang"):
        assert sent(dialect, prompt="a", echo=True, logprobs=0)["echo"]
    else:
        with pytest.raises(ApiError, match="wrong scores"):
            outgoing(dialect, prompt="a", echo=True, logprobs=0)


@pytest.mark.parametrize("engine", ["SGLang", "sglang", "SGLANG"])
def test_xinferences_sglang_engine_gets_only_what_it_accepts(engine):
    for asked in ({}, {"seed": 7, "temperature": 1, "top_k": 0}):
        request = outgoing("xinference", {"model_engine": engine}, **asked)
        assert not {"seed", "request_id"} & request.body.keys() and request.body.get("top_k") != 0
        assert request.abort is None


@pytest.mark.parametrize(("dialect", "count"), [("vllm", 4), ("tgi", 4), ("sglang", 6)])
def test_stop_strings_beyond_a_servers_limit_are_left_to_the_proxy(dialect, count):
    assert len(sent(dialect, stop=list("uvwxyz"))["stop"]) == count
    assert normalize_text(["a", "z", "b"], dialect=dialect, stop=list("uvwxyz")).answer.content == "a"


def test_tgi_keeps_a_completions_repetition_penalty():
    body = sent("tgi", prompt="Hi", repetition_penalty=1.2)
    assert body["repetition_penalty"] == 1.2 and "presence_penalty" not in body


def test_tgi_gets_a_turns_text_and_its_call():
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    turn = {"role": "assistant", "content": "Let me look.", "tool_calls": [call]}
    _, said, called = outgoing("tgi", messages=[*HI, turn]).body["messages"]
    assert (said["content"], called.get("content"), len(called["tool_calls"])) == ("Let me look.", None, 1)


def test_tgi_gets_a_grammar_for_any_json_object():
    grammar = sent("tgi", response_format={"type": "json_object"})["response_format"]
    assert grammar["type"] == "regex"
    assert re.fullmatch(grammar["value"], json.dumps({"a": [1.5, "é\n", None], "b": {"c": True}}))
    assert not re.fullmatch(grammar["value"], '{"a":}')
