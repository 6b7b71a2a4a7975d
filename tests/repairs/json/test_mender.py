import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samestream.apis.messages.tool_input import StreamedInput
from samestream.core.jsonio import arguments_value
from samestream.repairs.json.mender import JsonMender
from samestream.repairs.json.schemas import Schema
from tests.support.offline import cut

scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8)
)
values = st.recursive(
    scalars, lambda one: st.lists(one, max_size=3) | st.dictionaries(st.text(max_size=3), one, max_size=3)
)
objects = st.dictionaries(st.text(max_size=3), values, max_size=3)
PARTS = [
    *"{}[]:,\"'\\ \n\t1-ux",
    '"a"',
    '"n"',
    '"12"',
    "True",
    "null",
    "\\u00e9",
    "\\x4",
    '{"a":',
    '{"n":',
    '"{\\"n\\": 1}"',
]
slips = st.lists(st.sampled_from(PARTS), max_size=14).map(lambda parts: "{" + "".join(parts)) | st.text(
    '{}"a:1, ', max_size=8
)
NESTED = {"type": "object", "properties": {"n": {"type": "integer"}, "a": {"$ref": "#"}}}


def mend(pieces, schema=None):
    mender = JsonMender(Schema(schema))
    return "".join(map(mender.feed, pieces)) + "".join(mender.unread) + mender.release()


@given(objects, st.sampled_from([None, 1]), st.booleans(), st.data())
def test_valid_json_is_never_changed(value, indent, escaped, data):
    written = json.dumps(value, indent=indent, ensure_ascii=escaped)
    assert mend(cut(data, written)) == written


@given(slips, st.data())
def test_the_result_does_not_depend_on_the_cuts(written, data):
    assert mend(cut(data, written), NESTED) == mend([written], NESTED) == mend(written, NESTED)


@given(st.dictionaries(st.text("ab'\"\\\né", max_size=4), st.lists(st.none() | st.booleans() | st.text('a"\\\t\x01'))))
def test_a_python_literal_keeps_its_value(value):
    assert json.loads(mend(repr(value))) == value


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('{"b": [1, 2, ], }', '{"b": [1, 2 ] }'),
        ('{"b": "x\ty\\d"}', '{"b": "x\\ty\\\\d"}'),
        ('{"a": {"a": "{\\"n\\": \\"3\\"}"}}', '{"a": {"a": {"n": 3}}}'),
        ('{"n": "three"}', '{"n": "three"}'),
        ('{"b": yes, "n": "3"}', '{"b": yes, "n": "3"}'),
        ("{,}", "{,}"),
        ('{"b": 1, "n": "3', '{"b": 1, "n": "3'),
    ],
)
def test_only_slips_with_one_reading_are_mended(written, meant):
    assert mend(written, NESTED) == meant


@given(slips | objects.map(json.dumps), st.data())
def test_a_messages_client_gets_the_arguments_or_an_object_that_no_tool_can_run_on(written, data):
    written = written[: data.draw(st.integers(0, len(written)) | st.none())]
    streamed = StreamedInput()
    got = json.loads("".join(map(streamed.feed, cut(data, written))) + streamed.end(written, cut_short=False))
    if type(valid := arguments_value(written)) is dict:
        assert got == json.loads(written)
    else:
        assert got.pop("INVALID_JSON") == written and not any(got.values()), valid
