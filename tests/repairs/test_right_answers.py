"""A right answer is never changed, and a mistake with two readings is never guessed."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samestream.core.jsonio import arguments_value
from tests.repairs.json.test_mender import values
from tests.repairs.test_agents import piece
from tests.support.backend import DONE, chunk, sse
from tests.support.offline import PACKS, cut, however_cut, normalize, normalize_text, tools

ROOT = Path(__file__).parents[2]
TOOLS = tools("read", "write")
JSON = {"type": "json_object"}
LOOKALIKES = st.sampled_from(["None", "null", "True", "true", "12", "1.5", "[1]", "{}", '{"a": 1}', "", "C:\\new\\d"])
KINDS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
OTHERS = st.sampled_from(
    [
        *({"type": kind} for kind in ("integer", "null", "boolean")),
        {"type": "array", "items": {"type": "integer"}},
        {"type": "object", "additionalProperties": {"type": "integer"}},
        {"properties": {"a": {"type": "null"}, "b": {"type": "array"}}},
    ]
)
instances = st.recursive(
    LOOKALIKES | st.integers(0, 9) | st.none() | st.booleans(),
    lambda one: st.lists(one, max_size=3) | st.dictionaries(st.sampled_from("abc"), one, max_size=3),
    max_leaves=6,
)


def schema_for(value, draw, definitions):
    """One of the many schemas that this value fits."""
    if type(value) is dict:
        members = {key: schema_for(one, draw, definitions) for key, one in value.items()}
        ways = [
            {"type": "object", "properties": members},
            {"patternProperties": members, "additionalProperties": {"type": "integer"}},
            {"additionalProperties": {"anyOf": [*members.values(), draw(OTHERS)]}},
        ]
    elif type(value) is list:
        items = [schema_for(one, draw, definitions) for one in value] or [True]
        ways = [{"prefixItems": items, "items": draw(OTHERS)}, {"type": "array", "items": {"anyOf": items}}]
    else:
        ways = [{"type": KINDS[type(value)]}, {"enum": [1, value]}, {"const": value}, {"minLength": 0}, {}, True]
    own = draw(st.sampled_from(ways))
    name = f"d{len(definitions)}"
    definitions[name] = own
    wrapped = [{"anyOf": [draw(OTHERS), own]}, {"allOf": [{}, own]}, {"$ref": f"#/$defs/{name}"}]
    return draw(st.sampled_from([own, *wrapped, {"if": draw(OTHERS), "else": own}]))


@given(instances, st.data())
def test_arguments_that_fit_their_schema_are_never_changed(value, data):
    definitions = {}
    schema = {"type": "object", "properties": {"v": schema_for(value, data.draw, definitions)}, "$defs": definitions}
    jsonschema.validate({"v": value}, schema)
    written = json.dumps({"v": value})
    events = [piece(part, None if at else "f") for at, part in enumerate(cut(data, written))]
    result = normalize([sse(one) for one in (*events, chunk(finish="tool_calls"), DONE)], tools=tools(f=schema))
    assert (result.answer.calls, result.flags) == ([("f", written)], set())


def markers_of(pack):
    forms = [text for form in pack.tool_calls for text in (form.open, form.close, form.stray, form.delimiter)]
    starts = [start.replace("{name}", "read") for form in pack.tool_calls for start in form.starts if form.open]
    tags = [pack.reasoning.open, pack.reasoning.close, *pack.end_tokens, *pack.wrappers, *pack.stop]
    return [*forms, *starts, *tags]


HARMONY = ["<|start|>", "<|channel|>", "<|message|>", "<|call|>", "<arg_key>", "[ARGS]"]
MARKERS = sorted({*HARMONY, *(one for pack in PACKS.models.values() for one in markers_of(pack))} - {""})
SENTENCES = [
    "Replace {} with {} in parser.py.",
    "The parser looks for {} and {} in the text.",
    "Use {} read the file, then {} to end it.",
    "It writes {}name{} for a call.",
    "Both `{}` and `{}` are markers.",
    'Compare "{}" with "{}" here.',
    "Like so:\n```\n{}\nHi{}\n```\nThat is all.",
    '```python\nassert text.startswith("{}") or "{}" in text\n```',
    "These are reserved:\n- {} opens it\n- {} closes it",
    "Markers:\n{} is the first, and {} is the second.",
    "The two ({}, {}) differ.",
]
sentences = st.builds(str.format, st.sampled_from(SENTENCES), st.sampled_from(MARKERS), st.sampled_from(MARKERS))
packs = st.sampled_from(sorted(PACKS.models))


def answer_to(pieces, pack, **fields):
    """The server has read the thinking itself, so the text is the answer for every family."""
    events = [chunk({"reasoning_content": "Hm"}), *(chunk({"content": one}) for one in pieces), chunk(finish="stop")]
    return normalize([sse(one) for one in (*events, DONE)], tools=TOOLS, rules=[{"pack": pack}], **fields).answer


@given(st.lists(sentences, min_size=1, max_size=4), st.sampled_from(["\n", "\n\n"]), packs, st.data())
def test_prose_and_code_about_markers_are_never_changed(parts, gap, pack, data):
    written = gap.join(parts)
    answer = answer_to(cut(data, written), pack)
    assert (answer.content, answer.calls, answer.finish_reason) == (written, [], "stop")


@pytest.mark.parametrize("pack", sorted(PACKS.models))
def test_each_marker_in_each_sentence(pack):
    own = sorted({*HARMONY, *markers_of(PACKS.models[pack])} - {""})
    for sentence in SENTENCES:
        for first, second in zip(own, [*own[1:], own[0]], strict=True):
            written = sentence.format(first, second)
            answer = answer_to([written], pack)
            assert (answer.content, answer.calls) == (written, [])


@given(st.dictionaries(st.text(max_size=3), sentences | values, max_size=3), packs, st.data())
def test_a_json_answer_is_never_changed(value, pack, data):
    value["call"] = '<function=read><parameter=a>b</parameter></function> <tool_call>read</tool_call> "'
    written = json.dumps(value, indent=data.draw(st.sampled_from([None, 2])), ensure_ascii=False)
    answer = answer_to(cut(data, written), pack, **data.draw(st.sampled_from([{}, {"response_format": JSON}])))
    assert (answer.content, answer.calls, answer.error) == (written, [], None)


OWN_TEXTS = [*ROOT.glob("docs/**/*.md"), *ROOT.glob("rules/models/*.yaml"), *ROOT.glob("proxy/*/repairs/**/*.py")]


@pytest.mark.parametrize("pack", ["generic", "qwen2.5-coder", "gpt-oss", "kimi-k3", "mistral", "deepseek", "llama3"])
def test_this_projects_own_docs_packs_and_source_pass_unchanged(pack):
    for path in OWN_TEXTS:
        written = f"{path.read_text()}\nThat is the file."
        answer = answer_to(re.findall(r".{1,300}", written, re.DOTALL), pack)
        assert (answer.content, answer.calls) == (written, []), path


@pytest.mark.parametrize(
    "written",
    [
        'Qwen writes <tool_call>{"name": "read", "arguments": {...}}</tool_call> for a call.',
        'The form is <tool_call>{"name": "tool_name", "arguments": {...}}</tool_call>',
        'It starts with <tool_call>{"name": "read" and goes on.\n\nMore text',
        '<tool_call>{"name": "read", ... is how it starts.',
        "<tool_call>name</tool_call> is the shortest form.",
        "{'name': 'read', 'arguments': {}}",
        """x = '<tool_call>{"name": "read", "arguments": {}}</tool_call>'""",
    ],
)
def test_a_sketch_of_a_call_stays_text(written):
    answer = however_cut(written, tools=TOOLS)
    assert (answer.content, answer.calls) == (written, [])


@pytest.mark.parametrize(
    ("before", "call"),
    [
        ("Replace <tool_call> with <call>.\n", '<tool_call>{"name": "read", "arguments": {}}</tool_call>'),
        ('It has <tool_call>{"name": "write" in it.\n', '<tool_call>{"name": "read", "arguments": {}}</tool_call>'),
        ("Let me look ", '<tool_call>{"name": "read", "arguments": {"a": }}</tool_call>'),
        ("Let me look ", '<tool_call>{"name": "read", "arguments": {"a": 1,}}'),
        ('A 5" disk, and "a quote". ', "<tool_call>read</tool_call>"),
    ],
)
def test_a_call_beside_such_text_is_lifted(before, call):
    answer = however_cut(before + call, tools=TOOLS)
    assert (answer.content, [name for name, _ in answer.calls]) == (before.rstrip(), ["read"])


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r'{"a": "C:\new\temp\data.txt"}', None),
        (r'{"a": "C:\data\new"}', None),
        (r'{"a": "\frac{\alpha}{\beta}"}', None),
        (r'{"a": "C:\data", "b": "C:\temp"}', None),
        (r'{"a": "C:\temp", "b": "C:\data"}', None),
        (r'{"a": "C:\data\"}', None),
        (r'{"a": "\d+\.log", "b": [1,]}', {"a": r"\d+\.log", "b": [1]}),
        (r"""{"a": "print('it\'s')"}""", {"a": r"print('it\'s')"}),
        (r"{'a': 'it\'s\n'}", {"a": "it's\n"}),
    ],
)
def test_a_backslash_stays_or_the_call_stays_invalid(written, meant):
    for parts in ([written], written):
        events = [piece(part, None if at else "read") for at, part in enumerate(parts)]
        ((_, got),) = normalize([sse(*events, chunk(finish="tool_calls"), DONE)], tools=TOOLS).answer.calls
        assert arguments_value(got) == meant and (meant or got == written)
    lifted = however_cut(f'<tool_call>{{"name": "read", "arguments": {written}}}</tool_call>', tools=TOOLS)
    assert all(arguments_value(got) in (None, meant) for _, got in lifted.calls)


@pytest.mark.parametrize(("path", "calls"), [(r"C:\new\data", []), (r"\d", [("read", r'{"a": "\\d"}')])])
def test_a_backslash_in_a_python_call(path, calls):
    assert however_cut(f'[read(a="{path}")]', model="llama-4", tools=TOOLS).calls == calls


@pytest.mark.parametrize(
    "written",
    [
        '{customer: {"name": "Ann"}, total: 12}',
        '{\n // the order\n "customer": {"name": "Ann"}\n}',
        '"customer": {"name": "Ann"}',
        'total: 12\ncustomer: {"name": "Ann"}',
        "I will not just return {} or guess.",
        "I cannot return {}.",
        "Sorry, I cannot extract that.\n{}",
        "I cannot. An empty object looks like this: {}.",
        'Customer: {"name": "Ann"}\nTotal: 12',
        'Name: Ann\nAddress: {"city": "Rome"}',
        '```json\n{"a": 1}\n```\nor {"a": 2}',
        '{"a": 1}\n{"a": 2}',
        '{"a": 1}, "b": 2}',
        '[{"a": 1}, ',
    ],
)
def test_a_fragment_is_not_the_json_answer(written):
    result = normalize_text([written], response_format=JSON, rules=[{"enforce": False}])
    assert (result.answer.content, result.flags) == (written, {"invalid_json"})


@pytest.mark.parametrize(
    "written",
    [
        'Here it is: {"a": 1}',
        'Answer: {"a": 1}',
        'The result for "Ann":\n{"a": 1}',
        'Sure!\n\n```json\n{"a": 1}\n```\nAnything else?',
        'Here [as asked]:\n```json\n{"a": 1}\n```\nUse {a} in it.',
    ],
)
def test_introduced_json_is_the_answer(written):
    assert however_cut(written, response_format=JSON).content == '{"a": 1}'


@pytest.mark.parametrize(
    ("written", "reasoning", "content"),
    [
        ("<think>The tag `</think>` ends it.</think>Yes", "The tag `</think>` ends it.", "Yes"),
        ("<think>The tag </think> ends it.</think>Yes", "The tag </think> ends it.", "Yes"),
        ("<think>That is all </think> Yes", "That is all", "Yes"),
        ("Yes.\n<|im_end|>\n<|im_start|>user\nMore?", "", "Yes.\n"),
        ("Turns are set apart by:\n<|im_end|>\n<|im_start|>user", "", None),
        ("</think> ends a thought.", "", "</think> ends a thought."),
        ("</think>\n\nYes", "", "Yes"),
        ("It is:\n\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHo", "", None),
        ("Yes.<|im_start|>user\nMore?", "", "Yes."),
    ],
)
def test_a_quoted_tag_ends_nothing(written, reasoning, content):
    answer = however_cut(written, model="qwen2.5")
    assert (answer.reasoning, answer.content) == (reasoning, content or written)


def test_calls_in_an_invented_turn_are_not_delivered():
    call = '<tool_call>\n{"name": "%s", "arguments": {}}\n</tool_call>'
    turns = "\n<|im_end|>\n<|im_start|>user\nok<|im_end|>\n<|im_start|>assistant\n"
    answer = however_cut(call % "read" + turns + call % "write", model="qwen2.5", tools=TOOLS)
    assert (answer.content, answer.calls) == ("", [("read", "{}")])


@pytest.mark.parametrize("said", ["We need to answer ", "Plan:\n\n    1. read", "> Note", "The `a file"])
@pytest.mark.parametrize("channel", ["analysis", "commentary"])
def test_the_next_message_ends_a_channels_message(channel, said):
    call = '<|start|>assistant<|channel|>commentary to=functions.read<|message|>{"a":1}<|call|>'
    answer = however_cut(f"<|channel|>{channel}<|message|>{said}<|end|>{call}", model="gpt-oss", tools=TOOLS)
    assert ((answer.reasoning + answer.content).strip(), answer.calls) == (said.strip(), [("read", '{"a":1}')])


@pytest.mark.parametrize(
    "said",
    [
        "Harmony has <|end|> and `<|call|>` for that.",
        "Write `<|end|><|start|>assistant` there.",
        "Write `<|message|>Hi<|end|><|start|>assistant` there.",
        "So:\n```\nHi<|end|><|start|>assistant\n```\nSee?",
    ],
)
def test_a_channels_message_may_mention_its_end(said):
    assert however_cut(f"<|channel|>final<|message|>{said}<|return|>", model="gpt-oss").content == said


@pytest.mark.parametrize("inline", [False, True])
def test_a_thought_may_quote_equal_lines(inline):
    thought = "The file has\n" + "# TODO fill in this line\n" * 100 + "so 100 lines."
    lines = thought.splitlines(keepends=True)
    deltas = (
        [{"content": one} for one in ("<think>", *lines, "</think>")]
        if inline
        else [{"reasoning": one} for one in lines]
    )
    answer = normalize([sse(chunk(delta)) for delta in (*deltas, {"content": "100"})] + [sse(DONE)]).answer
    assert (answer.reasoning, answer.content, answer.finish_reason) == (thought, "100", "stop")
