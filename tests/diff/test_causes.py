"""Each cause is named from real exchanges."""

import json

import pytest
from PIL import Image

from samestream.diff.comparison import compare
from tests.support.backend import DONE, USAGE, chunk, says, text
from tests.support.offline import HI, PACKS, tools
from tests.support.pictures import picture, saved, showing, shrunk
from tests.support.proxy import command

PNG = saved(picture(), "png")
MIRRORED = saved(picture().transpose(Image.Transpose.FLIP_LEFT_RIGHT), "png")
LONG = " ".join(f"word{number}" for number in range(200))
CAT, DOG = says("It is a cat."), says("It is a dog.")
UNTOUCHED = {"x-samestream-sampling": "untouched"}
RULES = [
    {"backend": "main"},
    {"match": {"header": {"x-to": "xinference"}}, "backend": "xinference"},
    {"match": {"header": {"x-to": "uncut"}}, "repairs": {"cut_stop": False}},
    {"match": {"header": {"x-to": "cool"}}, "force": {"temperature": 0.3}},
    {"match": {"header": {"x-to": "equalized"}}, "images": {"max_side": 500, "format": "jpeg"}},
]


def scored(chosen, **logprobs):
    def entry(token, rivals):
        top = [{"token": one, "logprob": value, "bytes": None} for one, value in rivals.items()]
        return chunk({"content": token}, logprobs={"content": [top[list(rivals).index(token)] | {"top_logprobs": top}]})

    return [entry("A ", {"A ": -0.1}), entry(chosen, logprobs), DONE]


def counted(content, prompt_tokens):
    return [text(content, "stop") | {"usage": USAGE | {"prompt_tokens": prompt_tokens}}]


def calling(arguments):
    return [chunk({"tool_calls": [{"index": 0, "function": {"name": "f", "arguments": arguments}}]}), DONE]


def to(target, **fields):
    return {"headers": {"x-to": target} | fields.pop("headers", {})} | fields


REVERSED = [{"role": "user", "content": showing(PNG)[0]["content"][::-1]}]
EARLIER = [{"role": "user", "content": "Before"}, {"role": "assistant", "content": "Yes"}]
# Name: request A, answer A, request B, answer B, the verdict, the cause, and words of its sentence.
CASES = {
    "shrunk": (
        {"messages": showing(PNG)},
        CAT,
        {"messages": showing(shrunk(PNG))},
        DOG,
        "diverged",
        "image_resized",
        "500×281 JPEG",
    ),
    "re-encoded": (
        {"messages": showing(PNG)},
        CAT,
        {"messages": showing(saved(picture(), "jpeg"))},
        DOG,
        "diverged",
        "image_reencoded",
        "1600×900 PNG",
    ),
    "another picture": (
        {"messages": showing(PNG)},
        CAT,
        {"messages": showing(shrunk(MIRRORED))},
        DOG,
        "diverged",
        "image_different",
        "different pictures",
    ),
    "path": (
        {"messages": showing(PNG)},
        CAT,
        {"messages": showing("/cat.png")},
        DOG,
        "diverged",
        "image_path",
        "the path /cat.png",
    ),
    "equalized pictures": (
        to("equalized", messages=showing(PNG)),
        CAT,
        to("equalized", messages=showing(shrunk(PNG))),
        DOG,
        "diverged",
        "unknown",
        "not known",
    ),
    "order": ({"messages": showing(PNG)}, CAT, {"messages": REVERSED}, DOG, "diverged", "order", "B: image_url, text"),
    "history": ({}, CAT, {"messages": EARLIER + HI}, DOG, "diverged", "history", "0 in A, 2 in B"),
    "system": (
        {},
        CAT,
        {"messages": [{"role": "system", "content": "Bark."}, *HI]},
        DOG,
        "diverged",
        "message",
        "the system message",
    ),
    "parameter": (
        {"repeat_penalty": 1.2},
        CAT,
        {"max_tokens": 99},
        DOG,
        "diverged",
        "parameter",
        "repetition_penalty differs (A: 1.2",
    ),
    "a rule's parameter": (
        to("cool", temperature=0),
        CAT,
        {"temperature": 0},
        DOG,
        "diverged",
        "parameter",
        "A: 0.3; B: 0",
    ),
    "hidden sampling": ({}, CAT, {"headers": UNTOUCHED}, DOG, "diverged", "hidden_default", "B set no temperature"),
    "hidden penalty": (
        {"headers": UNTOUCHED, "temperature": 0},
        CAT,
        to("xinference", headers=UNTOUCHED, temperature=0),
        DOG,
        "diverged",
        "hidden_default",
        "B left repetition_penalty to xinference",
    ),
    "not honoured": (
        to("xinference", temperature=1),
        CAT,
        to("xinference", temperature=1),
        DOG,
        "diverged",
        "ignored",
        "parameter seed",
    ),
    "kept stop": (
        {"stop": "END"},
        says("a END"),
        to("uncut", stop="END"),
        says("a END"),
        "truncated",
        "stop_text",
        'B kept the stop text "END"',
    ),
    "kept newline": (
        to("uncut", stop="\n"),
        says("a\n"),
        {"stop": "\n"},
        says("a\n"),
        "whitespace",
        "stop_text",
        "A kept",
    ),
    "leading space": ({}, says("Yes"), {}, says(" Yes"), "whitespace", "leading_space", "B has a leading space"),
    "cut by a client": (
        {"prompt": LONG},
        CAT,
        {"prompt": LONG[:300] + LONG[-300:]},
        DOG,
        "diverged",
        "prompt_cut",
        "600 characters in B",
    ),
    "cut by a backend": (
        {},
        counted("Cat", 2048),
        {},
        counted("Dog", 2237),
        "diverged",
        "prompt_cut",
        "A's backend seems to have truncated",
    ),
    "template": ({}, counted("Cat", 37), {}, counted("Dog", 39), "diverged", "template", "37 prompt tokens"),
    "token limit": ({}, says("It is", finish="length"), {}, CAT, "truncated", "token_limit", "A hit a token limit"),
    "empty": ({}, CAT, {}, says(), "empty", "empty", "B's answer is empty"),
    "loop": ({}, says("!" * 2000), {}, CAT, "degenerate", "loop", "bfloat16"),
    "near tie": (
        {},
        scored("cat", cat=-0.69, dog=-0.70),
        {},
        scored("dog", cat=-0.70, dog=-0.69),
        "diverged",
        "near_tie",
        '"cat" and "dog"',
    ),
    "near tie, one side scored": (
        {},
        [text("A cat"), DONE],
        {"logprobs": True},
        scored("dog", cat=-0.70, dog=-0.69),
        "diverged",
        "near_tie",
        '"cat" and "dog"',
    ),
    "no near tie": (
        {},
        scored("cat", cat=-0.1, dog=-3),
        {},
        scored("dog", cat=-3, dog=-0.1),
        "diverged",
        "unknown",
        "It was not a near tie. `samestream verify`",
    ),
    "logprobs": ({}, scored("cat", cat=-0.1), {}, scored("cat", cat=-0.2), "logprobs", "logprobs", "text is the same"),
    "calls": (
        {"tools": tools("f")},
        calling('{"a":1}'),
        {"tools": tools("f")},
        calling('{"a":2}'),
        "tool_calls",
        "unknown",
        "not known",
    ),
    "1 is not true": ({}, calling('{"a":1}'), {}, calling('{"a":true}'), "tool_calls", "unknown", "not known"),
    "refusals": (
        {},
        [chunk({"refusal": "No"}), DONE],
        {},
        [chunk({"refusal": "Never"}), DONE],
        "diverged",
        "unknown",
        "not known",
    ),
    "odd logprobs": ({}, scored("cat", cat="-inf"), {}, scored("dog", dog="-inf"), "diverged", "unknown", "not known"),
    "the same calls": ({}, calling('{"a":1}'), {}, calling('{"a": 1}'), "identical", "none", "the same"),
    "error": ({}, CAT, {}, [{"error": "Out of memory"}], "error", "error", "B failed with status 502: Out of memory"),
    "another dialect's spelling": (
        {"top_p": 1},
        CAT,
        to("xinference", stream=True, user="u"),
        DOG,
        "diverged",
        "unknown",
        "not known",
    ),
}


@pytest.mark.parametrize("name", CASES)
async def test_the_cause_is_named(start, backend, name):
    *sides, verdict, cause, words = CASES[name]
    backends = {
        "main": {"url": backend.url, "dialect": "vllm"},
        "xinference": {"url": backend.url, "dialect": "xinference"},
    }
    proxy, records = await start(backends=backends, rules=RULES), []
    for request, events in (sides[:2], sides[2:]):
        backend.plays(*events)
        records.append(proxy.record(await proxy.ask(**request)))
    comparison = compare(*records, PACKS)
    assert (comparison.verdict, comparison.cause) == (verdict, cause) and words in comparison.explanation


async def test_the_command(proxy, backend):
    first = await proxy.ask()
    backend.plays(*says("Help\x1b[2J"))
    second = await proxy.ask(top_k=3, temperature=0.5, seed=42)
    where = ("--journal", proxy.journal)
    result = command("diff", first.id[:10], second.id, *where)
    assert result.returncode == 1 and "diverged at character 3" in result.stdout and "Hel┃p\\x1b[2J" in result.stdout
    assert "Likely cause: The parameter temperature differs (A: 0; B: 0.5)." in result.stdout
    report = json.loads(command("diff", first.id, second.id, "--json", *where).stdout)
    assert [finding["where"] for finding in report["requests"]] == ["temperature", "top_k"]
    assert command("diff", first.id, first.id, *where).returncode == 0
    for words in ((first.id, "nothing"), ("--runs", "no", "such")):
        assert command("diff", *words, *where).returncode == 2


async def test_runs_are_paired_prompt_by_prompt(proxy, backend):
    for run, prompts in (("old", "abc"), ("new", "bad")):
        for prompt in prompts:
            backend.plays(*says(run if prompt == "a" else "Same"))
            history = EARLIER * (run == "new" and prompt == "a")
            await proxy.ask({"x-samestream-run": run}, messages=[*history, {"role": "user", "content": prompt}])
    report = json.loads(command("diff", "--runs", "old", "new", "--json", "--journal", proxy.journal).stdout)
    assert [pair["cause"] for pair in report["pairs"]] == ["none", "history"]
    assert (len(report["only_a"]), len(report["only_b"])) == (1, 1)
    assert (
        "2 pairs: 1 identical, 1 diverged" in command("diff", "--runs", "old", "new", "--journal", proxy.journal).stdout
    )


@pytest.mark.parametrize(
    ("one", "other", "cause", "place"),
    [
        ({"tools": tools("f")}, {"tools": tools(f={"type": "array"})}, "parameter", "tools.f.parameters.type"),
        ({"tools": tools("f")}, {"tools": tools("f", "g")}, "parameter", "tools.g"),
        ({"stop": ["x"]}, {"stop": ["y"]}, None, "stop[0]"),
        ({"n": 2, "seed": 1}, {"n": 2, "seed": 1}, "sampling", None),
    ],
)
async def test_differences_inside_a_parameter_and_several_choices(proxy, backend, one, other, cause, place):
    backend.plays(*CAT)
    first = proxy.record(await proxy.ask(**one))
    backend.plays(*DOG)
    comparison = compare(first, proxy.record(await proxy.ask(**other)), PACKS)
    assert [finding.where for finding in comparison.findings] == ([place] if place else [])
    assert cause in (None, comparison.cause)
