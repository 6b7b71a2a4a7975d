import base64
import json
import struct

from hypothesis import given
from hypothesis import strategies as st

from samestream.apis.relayed import Base64Vectors
from tests.support.offline import cut

vectors = st.lists(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), max_size=4), max_size=3)


def answer(vectors):
    return {"data": [{"object": "embedding", "embedding": one} for one in vectors], "model": '"embedding": [1]'}


def packed(vector):
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()


@given(vectors, st.sampled_from([None, 1]), st.booleans(), st.data())
def test_floats_become_base64_however_they_are_cut(vectors, indent, already, data):
    wanted, converter = answer(list(map(packed, vectors))), Base64Vectors()
    pieces = cut(data, json.dumps(wanted if already else answer(vectors), indent=indent).encode())
    assert json.loads(b"".join(converter.encode([piece]) for piece in pieces) + converter.held) == wanted


async def test_only_a_client_that_asks_gets_base64(proxy, backend):
    backend.script = lambda request: request.reply(answer([[0.5, -2]]))
    for asked, vector in (("base64", packed([0.5, -2])), ("float", [0.5, -2])):
        reply = await proxy.call("POST", "/v1/embeddings", json={"model": "m", "input": "a", "encoding_format": asked})
        assert reply.json == answer([vector])
