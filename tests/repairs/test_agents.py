"""Never a wrong call, and never a lost answer."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samestream.core.jsonio import arguments_value
from tests.conformance.cases import CASES
from tests.support.backend import DONE, chunk, says, sse, text
from tests.support.offline import cut, however_cut, normalize, normalize_text, tools

TYPES = {"s": "string", "n": "integer", "on": "boolean", "items": "array", "more": "object"}
TOOLS = tools("g", f={"type": "object", "properties": {key: {"type": kind} for key, kind in TYPES.items()}})
CALL = '<tool_call>{"name": "g", "arguments": {}}</tool_call>'
G = {"name": "g", "arguments": {}}


def xml(value):
    return f"<tool_call>\n<function=f>\n<parameter=s>\n{value}\n</parameter>\n</function>\n</tool_call>"


def glm(value, end="</arg_value>"):
    return f"<tool_call>f<arg_key>s</arg_key><arg_value>{value}{end}</tool_call>"


def piece(arguments, name=None, index=0):
    labels = {"id": f"id{index}"} if name else {}
    return chunk({"tool_calls": [{"index": index, "function": {"name": name, "arguments": arguments}} | labels]})


@pytest.mark.parametrize(
    ("before", "quoted"),
    [
        ("```\n", True),
        ("So:\n  ~~~xml\n", True),
        ("````md\n```\nx\n```\n", True),
        ("```md\n```python\n", True),
        ("Like `", True),
        ("Like `` a ` ", True),
        ("Like this: ```xml\n", True),
        ('```python\nx = "```"\n', True),
        ("Example:\n\n    ", True),
        ("> ~~~\n> ", True),
        ('```python\nprint("```")\n```\n', False),
        ("Fences start with ``` in Markdown.\n", False),
        ("A stray ` mark. ", False),
        ("\n\n    ", False),
        ("```\nx\n```\n", False),
        ("Run `ls`. ", False),
        ("A stray ` mark\n", False),
        ("~/a ~~~ b ", False),
    ],
)
def test_a_call_that_is_quoted_as_code_stays_text(before, quoted):
    answer = however_cut(before + CALL, tools=TOOLS)
    assert (answer.content, answer.tool_calls) == ((before + CALL, []) if quoted else (before.rstrip(), [G]))


def test_a_fence_within_an_argument_hides_no_later_call():
    assert len(however_cut(xml("```sh") + xml("`"), tools=TOOLS).calls) == 2


@pytest.mark.parametrize("write", [xml, glm])
@pytest.mark.parametrize(
    "value", ["a </tool_call> b", "a <tool_call> b", "</tool_call> then <tool_call> b", CALL, f"{CALL}\n{CALL}"]
)
def test_a_value_may_hold_the_formats_own_markers(write, value):
    answer = however_cut(f"{write(value)}\n{CALL}", tools=TOOLS)
    assert (answer.content, answer.tool_calls) == ("", [{"name": "f", "arguments": {"s": value}}, G])


def test_a_value_that_lacks_its_closing_tag_does_not_swallow_the_next_call():
    answer = however_cut(glm("a", end="") + glm("b"), tools=TOOLS)
    assert [call["arguments"] for call in answer.tool_calls] == [{"s": "a"}, {"s": "b"}]


@pytest.mark.parametrize("write", [xml, glm])
def test_a_whole_call_within_a_value_is_never_a_wrong_call(write):
    answer = however_cut(write(write("a")), tools=TOOLS)
    assert all(arguments_value(written) in (None, {"s": write("a")}) for _, written in answer.calls)


@pytest.mark.parametrize(
    ("first", "names"),
    [
        (CALL.removesuffix("</tool_call>"), "g"),
        (xml("a").removesuffix("</tool_call>") + xml("b"), "ff"),
        (glm("a").removesuffix("</tool_call>"), "f"),
        (xml("use <tool_call> here") + "Done.", "f"),
        ('<tool_call>{"name": "f", "arguments": {"s": "a"b"}}</tool_call>', "f"),
        (glm("a", end="") * 300, "f" * 300),
    ],
    ids=range(6),
)
def test_an_imperfect_call_loses_no_later_one(first, names):
    assert [name for name, _ in however_cut(f"{first}\n{CALL}", tools=TOOLS).calls] == [*names, "g"]


def written_in(case):
    upstream = case["upstream"]
    if "body" in upstream:
        return upstream["body"]["choices"][0]["message"]["content"]
    return "".join(event["delta"].get("content", "") for event in upstream["events"] if "delta" in event)


FAMILIES = [case for case in CASES if case["name"].endswith(("-one-call", "-nested-values", "-python-call"))]


@pytest.mark.parametrize("case", FAMILIES, ids=lambda case: case["name"])
def test_a_call_that_is_cut_off_anywhere_is_whole_or_no_call(case):
    written, options = written_in(case), {name: case["request"][name] for name in ("model", "tools")}
    for end in range(len(written)):
        answer = normalize_text([written[:end]], "length", **options).answer
        assert answer.tool_calls in ([], case["expect"]["tool_calls"]) and answer.finish_reason == "length"


def test_whole_calls_before_one_that_is_cut_off_are_kept():
    written = '<minimax:tool_call><invoke name="g"></invoke>\n<invoke name="f"><parameter name="s">a'
    answer = normalize_text(["</think>", written], "length", model="minimax-m2", tools=TOOLS).answer
    assert (answer.tool_calls, answer.content) == ([G], '<invoke name="f"><parameter name="s">a')


MARKUP = [*xml("a").split("\n"), "<arg_key>s</arg_key>", "<arg_value>", "</arg_value>", "f", "`", "```", "\n", " a"]
MARKUP += [CALL, "</think>", "<think>", "analysis", "assistantfinal", "assistantcommentary to=functions.g json", "{}"]
MARKUP += [
    "<|tool_call>call:g{}",
    "<tool_call|>",
    '<|"|>',
    "[g()]",
    "<|close|>response<|sep|>",
    "<|close|>think<|sep|>",
]


@given(
    st.lists(st.sampled_from(MARKUP), max_size=14).map("".join),
    st.sampled_from(["m", "qwen3.5", "gpt-oss", "gemma-4", "llama-4", "kimi-k3", "qwen2.5-coder"]),
    st.sampled_from(["stop", "length"]),
    st.data(),
)
def test_any_markup_cut_anywhere(whole, model, finish, data):
    once = normalize_text([whole], finish, model=model, tools=TOOLS).answer
    assert normalize_text(cut(data, whole), finish, model=model, tools=TOOLS).answer == once
    if model == "m" and not once.calls and "think>" not in whole:
        assert once.content == whole


@pytest.mark.parametrize("as_text_first", [True, False])
@pytest.mark.parametrize(("value", "count"), [("a", 1), ("b", 2)])
def test_a_call_sent_both_ways_comes_once(as_text_first, value, count):
    both = [[text(xml("a"))], [piece('{"s"', "f"), piece(f':"{value}"}}')]]
    first, second = both if as_text_first else both[::-1]
    answer = normalize([sse(event) for event in (*first, *second, piece("{}", "g", 1), DONE)], tools=TOOLS).answer
    assert [name for name, _ in answer.calls] == ["f"] * count + ["g"]


@pytest.mark.parametrize(
    ("sent", "got"),
    [
        ({"n": "2", "on": "true", "items": '["a"]', "more": "{}"}, {"n": 2, "on": True, "items": ["a"], "more": {}}),
        ('{"n": "2"}', {"n": 2}),
        ({"s": "[1]", "n": "many", "items": "1", "more": {"n": "2"}, "other": "2"}, None),
        ({"s": '\\", "n": "2', "n": 2.5}, None),
        ("not an object", None),
    ],
)
@pytest.mark.parametrize("size", [1, 3, 999])
def test_arguments_get_their_schemas_types(sent, got, size):
    written = json.dumps(sent)
    pieces = [piece(written[at : at + size], None if at else "f") for at in range(0, len(written), size)]
    (call,) = normalize([sse(event) for event in (*pieces, DONE)], tools=TOOLS).answer.calls
    assert json.loads(call[1]) == got if got else call[1] == written


def test_a_well_typed_argument_is_not_held():
    writes = normalize([sse(piece('{"n": 1, "s": "a', "f")), sse(piece('b"}'), DONE)], tools=TOOLS).writes
    assert b'\\"s\\": \\"a' in writes[0]


@pytest.mark.parametrize("names", [["g<|channel|>json"], ["functions.g"], ["<tool_call>g\n"], ["g", "</arg_value>"]])
def test_markers_leave_a_calls_name(names):
    events = [*(piece("", name) for name in names), piece("{}"), DONE]
    assert normalize([sse(event) for event in events], tools=TOOLS).answer.tool_calls == [G]


@pytest.mark.parametrize(
    ("written", "reasoning", "calls"),
    [
        (f"Hm {CALL}\n", "Hm ", [G]),
        (f"Hm {CALL}</think>\n", "Hm ", [G]),
        (f"Hm {CALL} or not</think>No", f"Hm {CALL} or not", []),
        (f"Hm {CALL}</think>No", f"Hm {CALL}", []),
        (f"Hm `{CALL}`</think>No", f"Hm `{CALL}`", []),
    ],
)
def test_a_call_in_reasoning_counts_only_as_the_answers_end(written, reasoning, calls):
    answer = however_cut(written, model="qwen3.5", tools=TOOLS)
    assert (answer.reasoning, answer.tool_calls) == (reasoning, calls)


@pytest.mark.parametrize(
    ("stream", "finish", "reasoning", "content"),
    [(False, "stop", "", "Yes"), (True, "stop", "Yes", "Yes"), (False, "length", "Yes", "")],
)
async def test_an_answer_that_never_closes_the_templates_block(proxy, backend, stream, finish, reasoning, content):
    backend.plays(*says("Y", "es", finish=finish))
    answer = (await proxy.ask(model="qwen3.5", stream=stream)).answer
    assert (answer.reasoning, answer.content) == (reasoning, content)


@pytest.mark.parametrize(
    "off",
    [
        {"reasoning_effort": "none"},
        {"thinking": {"type": "disabled"}},
        {"reasoning": {"enabled": False}},
        {"think": False},
        {"model": "Qwen3.5-0.8B"},
        {"model": "QwQ-32B-Preview"},
    ],
)
def test_without_thinking_the_answer_is_content(off):
    answer = however_cut("Yes", **{"model": "qwen3.5"} | off)
    assert (answer.reasoning, answer.content) == ("", "Yes")


@pytest.mark.parametrize(
    ("written", "reasoning", "content", "calls"),
    [
        ("analysisHm.assistantcommentary to=functions.g json{}", "Hm.", "", [G]),
        ("analysisHm.assistant to=functions.gcommentary json{}", "Hm.", "", [G]),
        ("analysisHm.assistantfinalAn assistantfinal word", "Hm.", "An assistantfinal word", []),
        ("analysis of it", "", "analysis of it", []),
        ("analysis_results.csv is it", "", "analysis_results.csv is it", []),
        ("analysisHm.assistantcommentary to=functions.barcode{}", "Hm.", "", [G | {"name": "barcode"}]),
        ("finally", "", "finally", []),
    ],
)
def test_gpt_oss_without_its_special_tokens(written, reasoning, content, calls):
    answer = however_cut(written, model="gpt-oss", tools=tools("g", "barcode"))
    assert (answer.reasoning, answer.content, answer.tool_calls) == (reasoning, content, calls)
