"""Changing only base_url makes every engine give the same text.

reference.json is what transformers serve answers directly, greedily.
`python -m tests.live.test_agreement URL` writes it.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from tests.live.conftest import proxied

REFERENCE = Path(__file__).with_name("reference.json")
PROMPTS = [
    "Why is the sea salty?",
    "Write a short poem about rain.",
    "Name three kinds of bird.",
    "How do I boil an egg?",
    "Explain gravity to a child.",
    "Write a Python function that adds two numbers.",
    "Tell me a story about a lighthouse.",
    "What is the tallest mountain?",
    "Give me advice for a job interview.",
    "Describe the colour blue.",
]


def ask(url, prompt, stream=False, **parameters):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
    messages = [{"role": "user", "content": prompt}]
    answer = client.chat.completions.create(model="smol", messages=messages, max_tokens=20, stream=stream, **parameters)
    if stream:
        return "".join(chunk.choices[0].delta.content or "" for chunk in answer)
    return answer.choices[0].message.content


def agreeing(url, **parameters):
    return sum(ask(url, prompt, **parameters) == text for prompt, text in json.loads(REFERENCE.read_text()).items())


def test_ten_prompts_with_nothing_but_max_tokens(live, capsys):
    through, silent, greedy = agreeing(live.url), "no such API", ""
    if live.name != "gradio":
        silent, greedy = agreeing(live.direct), agreeing(live.direct, temperature=0)
    with capsys.disabled():
        print(f"\n| {live.name} | {silent} | {greedy} | {through} |")
    assert through == len(PROMPTS)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("stop", "text"),
    [("France is", "The capital of "), (["zz", "pita"], "The ca"), ("Parish", "The capital of France is Paris.")],
)
def test_stop_strings(live, stream, stop, text):
    assert ask(live.url, "What is the capital of France?", stream, stop=stop) == text


def test_sampling_is_real_and_a_seed_repeats_it(live):
    prompt = PROMPTS[6]
    for asked in ({"extra_headers": {"x-samestream-sampling": "varied"}}, {"temperature": 1}):
        assert len({ask(live.url, prompt, **asked) for _ in range(3)}) > 1
    if live.name not in ("xinference", "gradio"):  # they take no seed
        first = ask(live.url, prompt, temperature=1, seed=42)
        assert first == ask(live.url, prompt, temperature=1, seed=42) != json.loads(REFERENCE.read_text())[prompt]


def test_vllm_on_a_cpu_survives_sampled_prompts_that_it_reads_in_chunks(live):
    live.only("vllm")
    # Together they exceed the 2,048 tokens of one step.
    prompts = [f"{number} " + "word " * 1500 for number in range(3)]
    with ThreadPoolExecutor() as threads:
        answers = list(threads.map(lambda prompt: ask(live.url, prompt, temperature=0.8), prompts))
    assert None not in answers
    assert ask(live.url, "What is the capital of France?") == "The capital of France is Paris."


def test_the_whole_sampler_set_is_accepted_and_a_penalty_works(live):
    knobs = {"top_k": -1, "min_p": 0.1, "typical_p": 0.9, "tfs_z": 1, "mirostat": 0, "repeat_last_n": 64}
    assert ask(live.url, PROMPTS[0], temperature=0.5, extra_body=knobs)
    penalized = {ask(live.url, PROMPTS[0], extra_body={name: 1.5}) for name in ("repeat_penalty", "repetition_penalty")}
    assert len(penalized) == 1 and penalized != {json.loads(REFERENCE.read_text())[PROMPTS[0]]}


@pytest.mark.filterwarnings("ignore:deprecated")
def test_truncation_agrees_with_the_servers_own_count(live, tmp_path):
    live.only("vllm", "llama-server", "llama-cpp-python")
    (tmp_path / "config.yaml").write_text("rules:\n- truncate: {tokens: 100}\njournal: off")
    with proxied("--upstream", live.direct, "--config", tmp_path / "config.yaml") as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        assert client.completions.create(model="smol", prompt="a b " * 2000, max_tokens=1).usage.prompt_tokens == 100
        if live.name != "llama-cpp-python":  # it has no route for chats
            messages = [{"role": role, "content": "one two three"} for role in ["user", "assistant"] * 200 + ["user"]]
            answer = client.chat.completions.with_raw_response.create(model="smol", messages=messages, max_tokens=1)
            assert f",to={answer.parse().usage.prompt_tokens}," in answer.headers["x-samestream-truncated"]


if __name__ == "__main__":
    REFERENCE.write_text(
        json.dumps({prompt: ask(sys.argv[1], prompt, temperature=0) for prompt in PROMPTS}, indent=1) + "\n"
    )
