import pytest

from tests.support.backend import DONE, chunk, sse, text
from tests.support.offline import however_cut, normalize, normalize_text, tools

CALL = '{"name": "f", "arguments": {"a": 1}}'
TAGGED = f"<tool_call>\n{CALL}\n</tool_call>"
F = ("f", '{"a": 1}')


@pytest.mark.parametrize(
    ("written", "stop", "content"),
    [
        ("one END two", "END", "one "),
        ("aaab", ["aab"], "a"),
        ("x two one", ["one", "two"], "x "),
        ("abcd", ["abcd", "bc"], "a"),
        ("END", ["END"], ""),
        ("Fine.<|im_end|>\nUser: hi", ["\nUser:"], "Fine."),
        ("Fine.<|im_end|>", ["<|im_end|>"], "Fine."),
        ("<think>a\nb</think>\n\nYes\nmore", ["\n"], "Yes"),
    ],
)
def test_a_stop_ends_the_content(written, stop, content):
    answer = however_cut(written, stop=stop, finish="length")
    assert (answer.content, answer.finish_reason) == (content, "stop")


def test_an_empty_stop_is_ignored():
    assert however_cut("text", stop=["", "zz"]).content == "text"


def test_only_a_tail_that_could_match_is_held():
    writes = normalize_text(["one E", "X <b", " EN"], stop=["END"]).writes[1:4]
    assert [b'"one "' in writes[0], b'"EX <b"' in writes[1], b'" "' in writes[2]] == [True] * 3


@pytest.mark.parametrize("written", ["THE EN", "Hi<|im_end|>", "<thi", f"<tool_call>{CALL}", "a \n"])
def test_a_failure_releases_what_was_held(written):
    answer = however_cut(written, finish=None, stop=["END"], tools=tools("f"))
    assert (answer.content, answer.error["code"]) == (written, "incomplete_answer")


@pytest.mark.parametrize(
    ("written", "content"),
    [
        ("Hi<|im_end|><|endoftext|>", "Hi"),
        ("Hi<|im_end|>!", "Hi<|im_end|>!"),
        ("Hi<|im_end|><|im", "Hi<|im_end|><|im"),
        ("<s>old</s>", "<s>old</s>"),
    ],
)
def test_end_tokens(written, content):
    assert however_cut(written).content == content


@pytest.mark.parametrize(
    ("written", "reasoning", "content"),
    [
        ("\n <think>\n a\n\nb \n</think>\n\n Yes ", "a\n\nb", "Yes "),
        ("<think>\n\n</think>\n\nYes", "", "Yes"),
        ("<think>never closed </thi", "never closed </thi", ""),
        (" <thinker> x", "", " <thinker> x"),
        ("a</think>b", "", "a</think>b"),
    ],
)
def test_a_leading_think_block(written, reasoning, content):
    answer = however_cut(written)
    assert (answer.reasoning, answer.content) == (reasoning, content)


@pytest.mark.parametrize(
    ("setting", "present", "absent"),
    [
        ("auto", [b'"reasoning":"a"', b'"reasoning_content":"a"'], []),
        ("reasoning", [b'"reasoning":"a"'], [b"reasoning_content"]),
        ("reasoning_content", [b'"reasoning_content":"a"'], [b'"reasoning"']),
        ("inline", [rb"<think>\na", rb"\n</think>\n\nYes"], [b"reasoning"]),
        ("drop", [b'"Yes"'], [b"reasoning", b"think"]),
    ],
)
def test_a_rule_places_reasoning(setting, present, absent):
    data = b"".join(
        normalize([sse(chunk({"reasoning": "a"}), text("Yes"), DONE)], rules=[{"reasoning": setting}]).writes
    )
    assert [part for part in present + absent if part in data] == present


@pytest.mark.parametrize(
    ("written", "content", "calls"),
    [
        (f"Checking.\n\n{TAGGED}\n{TAGGED}\n<|im_end|>", "Checking.", [F, F]),
        (f"<think>x</think>\n{TAGGED}\nDone.", "Done.", [F]),
        (f"<tool_call>{CALL}", "", [F]),
        (f"<tool_call><tool_call>{CALL}</tool_call>", "<tool_call>", [F]),
        (
            '<tool_call>{"arguments": {"a": "</tool_call>"}, "name": "f"}</tool_call>',
            "",
            [("f", '{"a": "</tool_call>"}')],
        ),
        ('<tool_call>{"name": "f", "arguments": "{\\"a\\": 1}"}</tool_call>', "", [F]),
        ('<tool_call>{"name": "f"}</tool_call>', "", [("f", "{}")]),
        ('{"name": "f", "parameters": {"n": 0.12345678901234567890}}', "", [("f", '{"n": 0.12345678901234567890}')]),
        (f" {CALL}; {CALL}<|eot_id|>", "", [F, F]),
        (f"[{CALL}]", "", [F]),
    ],
)
def test_calls_written_as_text(written, content, calls):
    answer = however_cut(written, tools=tools("f"))
    assert (answer.content, answer.calls, answer.finish_reason) == (content, calls, "tool_calls")


@pytest.mark.parametrize(
    "written",
    [
        "Use the <tool_call> tag. \n",
        '<tool_call>{"name": "f", "description": "A tool", "parameters": {}}</tool_call>',
        f"{CALL} is how you would call it",
        f"Like this: {CALL}",
        '{"name": "f"}',
        '{"name": "f", "description": "A tool", "parameters": {}}',
        "[]",
    ],
)
def test_text_that_is_no_call_stays_as_it_was(written):
    answer = however_cut(written, tools=tools("f"))
    assert (answer.content, answer.calls) == (written, [])


@pytest.mark.parametrize(
    "request_",
    [
        {"tools": tools("f"), "tool_choice": "none"},
        {"tools": tools("f"), "rules": [{"repairs": {"lift_tool_calls": False}}]},
        {"tools": tools("f"), "response_format": {"type": "json_object"}},
        {},
    ],
)
def test_no_call_is_lifted_unless_it_could_be_one(request_):
    assert however_cut(CALL, **request_).content == CALL


def test_json_that_cannot_become_a_call_streams_at_once():
    assert b"city" in normalize_text(['{"city', '": 1}'], tools=tools("f")).writes[1]


def test_repairs_that_change_text_can_be_switched_off():
    written = "<think>a</think>b END<|im_end|>"
    off = {"lift_reasoning": False, "cut_stop": False, "drop_end_token": False}
    assert however_cut(written, stop="END", rules=[{"repairs": off}]).content == written


def completion(*pieces, **request):
    events = [{"choices": [{"index": 0, "text": piece}]} for piece in pieces]
    return normalize([sse(*events, DONE)], **request).answer.content


def test_completions_keep_think_tags():
    assert completion("<think>a</think>", prompt="Hi") == "<think>a</think>"


@pytest.mark.parametrize(
    ("prompt", "pieces", "content"),
    [
        (" Q\nA:", [" Q", "\nA: b", "\nQ"], " Q\nA:b"),
        ([[1, 2]], [" Q\nA: b"], " Q\nA: b"),
        ("Q\nA:", ["<s>Q\nA: b"], "<s>Q\nA: b"),
    ],
)
def test_an_echoed_prompt_is_untouched(prompt, pieces, content):
    assert completion(*pieces, prompt=prompt, echo=True, stop="\n", rules=[{"trim": True}]) == content


def test_a_stop_string_ends_a_call_that_has_no_marker():
    options = {"tools": tools("f"), "stop": ["\nUser:", "1"]}
    answer = however_cut(f"{CALL}\nUser: and on", finish=None, **options)
    assert (answer.content, answer.calls, answer.finish_reason) == ("", [F], "tool_calls")


def test_a_call_that_the_token_limit_cut_off_stays_text():
    written = "<tool_call>f\n<arg_key>a</arg_key><arg_value>1</arg_value>"
    assert however_cut(written, finish="length", tools=tools("f")).content == written
