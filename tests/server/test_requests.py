"""Reading requests from a client's bytes, without sockets."""

import gzip
import random
import zlib
from dataclasses import dataclass

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from samestream.core.errors import ApiError
from samestream.server.encodings import expand
from samestream.server.requests import LONGEST_HEAD, RequestReader
from tests.support.offline import cut

UPGRADE = [("Connection", "Upgrade"), ("Upgrade", "h2c")]


@dataclass
class Sent:
    target: str
    fields: list
    pieces: list
    chunked: bool

    def __bytes__(self):
        body, framing = b"".join(self.pieces), ("Transfer-Encoding", "chunked")
        if self.chunked:
            body = b"".join(b"%x\r\n%b\r\n" % (len(one), one) for one in self.pieces) + b"0\r\nx-late: 1\r\n\r\n"
        else:
            framing = ("Content-Length", len(body))
        lines = "".join(f"{name}: {value} \r\n" for name, value in [*self.fields, framing])
        return f"POST {self.target} HTTP/1.1\r\n{lines}\r\n".encode() + body


fields = st.lists(st.tuples(st.sampled_from(["x-a", "X-A", "x-b"]), st.sampled_from(["", "1", "a: b", "é 水"])))
requests = st.builds(
    Sent,
    st.sampled_from(["/", "/v1/models?a=%20"]),
    fields | fields.map(lambda own: own + UPGRADE),
    st.lists(st.binary(min_size=1, max_size=9) | st.sampled_from([b"\r\n\r\n", b"GET / HTTP/1.1\r\n\r\n"]), max_size=3),
    st.booleans(),
)


def read(*pieces):
    reader = RequestReader()
    for piece in pieces:
        reader.feed(piece)
    return list(reader.queue)


@given(st.lists(requests, min_size=1, max_size=3), st.data())
def test_any_requests_cut_anywhere(sent, data):
    for one, got in zip(sent, read(*cut(data, b"".join(map(bytes, sent)))), strict=True):
        assert (got.target, b"".join(got.unread), got.complete) == (one.target, b"".join(one.pieces), True)
        assert got.headers.pop("transfer-encoding" if one.chunked else "content-length")
        assert got.headers == {name.lower(): value for name, value in reversed(one.fields)}


@given(requests, st.binary(min_size=1, max_size=5), st.data())
def test_damage_is_a_fault_of_the_last_request_and_never_a_crash(one, noise, data):
    whole = bytes(one)
    at = data.draw(st.integers(0, len(whole)))
    first, *others = read(whole, whole[:at], noise, whole[at:])
    assert first.complete and all(got.complete and not got.fault for got in others[:-1])
    assert all(got.fault.status == 400 for got in others if got.fault)


@pytest.mark.parametrize("size", [1000, 1 << 20])
@pytest.mark.parametrize(
    "opening",
    [b"GET /", b"GET / HTTP/1.1\r\nx: ", b"POST / HTTP/1.1\r\n" + b"x: 1\r\n" * 50_000],
    ids=["address", "value", "lines"],
)
def test_a_head_cannot_grow_without_end(opening, size):
    whole = opening + b"a" * 3 * LONGEST_HEAD
    (got,) = read(*(whole[at : at + size] for at in range(0, len(whole), size)))
    assert got.fault.status == 431


def test_requests_cannot_pile_up_without_end():
    *taken, refused = read(b"GET / HTTP/1.1\r\n\r\n" * 1000)
    assert (len(taken), refused.fault.code) == (256, "too_many_pipelined")


PACKERS = [
    ("gzip", gzip.compress),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("zstd", zstandard.compress),
]


@given(st.sampled_from(PACKERS), st.lists(st.integers(0, 20_000), min_size=1, max_size=3))
def test_compressed_members_are_joined_and_a_damaged_one_is_refused(packer, sizes):
    (encoding, pack), members = packer, [random.Random(size).randbytes(size) * 3 for size in sizes]
    packed = b"".join(map(pack, members))
    assert b"".join(expand(packed, encoding)) == b"".join(members)
    with pytest.raises(ApiError, match="cut short"):
        list(expand(packed[:-1] + b"?" * 9 * (encoding == "gzip"), encoding))


def test_gzip_may_be_unfinished_or_padded():
    packer = zlib.compressobj(wbits=31)
    for data in (packer.compress(b"Hi") + packer.flush(zlib.Z_SYNC_FLUSH), gzip.compress(b"Hi") + b"\r\n\0"):
        assert b"".join(expand(data, "gzip")) == b"Hi"


@pytest.mark.parametrize(("encoding", "pack"), PACKERS)
def test_empty_members_cannot_go_on_without_end(encoding, pack):
    assert b"".join(expand(pack(b"a") * 4096, encoding)) == b"a" * 4096
    with pytest.raises(ApiError, match="more than 4096 pieces"):
        list(expand(pack(b"") * 100_000, encoding))
