import json
from unittest import mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from samestream.core import jsonio

NEAR_A_LIMIT = st.builds(int.__add__, st.sampled_from([-(2**63), 2**63, 2**64, -(10**19)]), st.integers(-2, 2))


@given(NEAR_A_LIMIT | st.integers(-(10**30), 10**30), st.sampled_from(["%d", "[%d]", "[1,%d]", '{"a":\n%d}']))
@example(-(2**63) - 1, "%d")
@example(2**64, "%d")
def test_an_integer_keeps_its_digits(number, form):
    text = form % number
    assert jsonio.dumps(jsonio.loads(text.encode())).decode() == text.replace("\n", "")


def test_a_markdown_rule_is_not_parsed_twice():
    text = "Name | Size " + "-" * 40
    with mock.patch.object(json, "loads", side_effect=AssertionError):
        assert jsonio.loads(json.dumps([text]).encode()) == [text]


def test_keys_are_sorted_with_either_library():
    assert jsonio.dumps({"b": 1, "a": 2}, sort_keys=True) == b'{"a":2,"b":1}'
    assert jsonio.dumps({"b": 1, "a": 2**64}, sort_keys=True) == b'{"a":%d,"b":1}' % 2**64


@pytest.mark.parametrize("innermost", ["[]", "{}", "[1]", '{"a":1}', f"[{2**64}]", "[NaN]"])
def test_depth_counts_objects_and_lists_with_either_library(innermost):
    data = f'[1,{{"a":{innermost}}}]'.encode()
    assert jsonio.loads(data, max_depth=3) == jsonio.loads(data)
    with pytest.raises(jsonio.TooDeep):
        jsonio.loads(data, max_depth=2)


TEXTS = st.text('"\\{}[],an\n é∀')
VALUES = st.recursive(
    TEXTS | st.integers(), lambda one: st.lists(one, min_size=1) | st.dictionaries(TEXTS, one, min_size=1)
)


def counted(value):
    children = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    below = list(map(counted, children))
    return bool(children) + sum(one[0] for one in below), len(children) + sum(one[1] for one in below)


@given(VALUES, st.booleans(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
def test_items_are_counted_outside_strings(value, escapes, encoding):
    assert jsonio.count_items(json.dumps(value, ensure_ascii=escapes).encode(encoding)) == counted(value)
