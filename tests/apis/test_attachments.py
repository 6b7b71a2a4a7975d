import json

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samestream.core.attachments import LARGE, loads_around_attachments

texts = st.lists(st.sampled_from(["data:", "abcdefgh", '"', "\\", "é", "/", "\n"]), max_size=5).map("".join)
values = st.recursive(texts | st.none(), lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner))


def outcome(parse, data):
    try:
        return json.dumps(parse(data))
    except ValueError as error:
        return str(error)


@given(values, st.booleans(), st.integers(0, 400), st.sampled_from([b"", b"", b'"', b"\\", b'"data:abcdefgh"']))
def test_it_equals_the_parser(value, escaped, at, damage):
    data = json.dumps(value, ensure_ascii=escaped).encode()
    at = len(data[:at].decode(errors="ignore").encode())
    data = data[:at] + damage + data[at:]
    assert outcome(lambda data: loads_around_attachments(data, 8), data) == outcome(orjson.loads, data)


@pytest.mark.parametrize("picture", ["QUJD" * (LARGE // 2), "QUJD\n" * (LARGE // 2)], ids=["plain", "wrapped"])
async def test_a_large_picture_arrives_and_is_recorded_whole(proxy, backend, picture):
    parts = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{picture}"}}]
    messages = [{"role": "user", "content": parts}]
    record = proxy.record(await proxy.ask(messages=messages))
    assert backend.posts[-1].json["messages"] == record.request["messages"] == messages and record.fingerprint
