import json
from unittest import mock

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samestream.core import slices

texts = st.lists(st.sampled_from(["abcdefgh", '"', "\\", "é", "😀", "/", "\n", ",", "]"]), max_size=9).map("".join)
scalars = texts | st.none() | st.booleans() | st.integers(-99, 99) | st.just(1.5e-7)
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner))
damages = st.sampled_from([b"", b"", b'"', b"\\", b",", b"]", b"{", b"1", b" ", b"\xff"])


def outcome(parse, data):
    try:
        return json.dumps(parse(data))
    except ValueError:
        return "refused"


@given(values, st.booleans(), st.sampled_from([None, 1]), st.integers(0, 400), damages, st.integers(16, 80))
def test_reading_in_slices_equals_the_parser(value, escaped, indent, at, damage, size):
    data = json.dumps(value, ensure_ascii=escaped, indent=indent).encode()
    data = data[:at] + damage + data[at:]
    sliced = outcome(lambda data: slices.SliceReader(data, orjson.loads, size).read(), data)
    assert sliced == outcome(orjson.loads, data)


@given(values, st.integers(1, 200))
def test_writing_in_slices_equals_the_library(value, copies):
    with mock.patch.object(slices, "SLICE", 5):
        assert b"".join(slices.write([value] * copies, orjson.dumps)) == orjson.dumps([value] * copies)


@pytest.mark.parametrize("picture", ["QUJD" * slices.HUGE, "QUJD\n" * slices.HUGE], ids=["plain", "wrapped"])
async def test_a_large_picture_arrives_and_is_recorded_whole(proxy, backend, picture):
    parts = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{picture}"}}]
    messages = [{"role": "user", "content": parts}]
    record = proxy.record(await proxy.ask(messages=messages))
    assert backend.posts[-1].json["messages"] == record.request["messages"] == messages and record.fingerprint
