"""A client's bytes in, HTTP requests out. No I/O."""

import collections
import contextlib
from dataclasses import dataclass
from urllib.parse import unquote

import httptools

from samestream.core.errors import ApiError, bad_request

LONGEST_HEAD = 1 << 16
_MOST_QUEUED = 256


@dataclass(slots=True)
class HttpRequest:
    method: str
    target: str
    headers: dict[str, str]  # by lower-case names; of a repeated one, the first
    keep_alive: bool
    old_version: bool  # HTTP/1.0, which has no chunks
    unread: list[bytes]  # of the body
    complete: bool = False
    fault: ApiError | None = None  # why it never will be

    def path_and_query(self) -> tuple[str, str]:
        path, _, query = self.target.partition("#")[0].partition("?")
        if not path.startswith("/"):  # a whole URL, as a forward proxy gets it
            path = "/" + path.partition("//")[2].partition("/")[2]
        with contextlib.suppress(UnicodeDecodeError):
            path = unquote(path, errors="strict")
        return path.rstrip("/"), query


class RequestReader:
    """A request joins the queue with its head, and its body follows. Whoever has answered it takes it out."""

    def __init__(self) -> None:
        self.queue: collections.deque[HttpRequest] = collections.deque()
        self._open: HttpRequest | None = None  # the one whose body is arriving
        self._target: list[bytes] = []
        self._fields: dict[bytes, bytes] = {}
        self._fruitless = 0  # bytes since the last that ended a head or belonged to a body
        self.on_url, self.on_header = self._target.append, self._fields.setdefault  # callbacks, like those at the end
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)

    def feed(self, data: bytes) -> None:
        self._fruitless += len(data)
        while self._parser:
            try:
                self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as offer:
                data = self._pass_over_upgrade() + data[offer.args[0] :]
            except httptools.HttpParserError as error:
                self._fail(bad_request(f"the request is not valid HTTP: {error}"))
            else:
                if self._fruitless > 2 * LONGEST_HEAD:
                    self._fail(_too_long())
                return

    def close(self) -> None:
        """All later bytes are dropped."""
        self._parser = None  # it refers back to this reader
        self._target.clear()
        self._fields.clear()

    def _fail(self, fault: ApiError) -> None:
        """The first fault counts."""
        if not self._parser:
            return
        if self._open:
            self._open.fault = fault
        else:
            self.queue.append(HttpRequest("", "/", {}, False, False, [], fault=fault))
        self.close()

    def _pass_over_upgrade(self) -> bytes:
        """Java offers HTTP/2 with every request, and the parser skips such a body. Returns a head to read it under."""
        request = self._open = self.queue[-1]
        request.complete = False
        framing = [name for name in ("content-length", "transfer-encoding") if name in request.headers]
        head = "".join(f"{name}: {request.headers[name]}\r\n" for name in framing)
        self._parser = httptools.HttpRequestParser(self)
        return f"POST / HTTP/1.1\r\n{head}\r\n".encode(errors="surrogateescape")

    # The parser's callbacks.

    def on_headers_complete(self) -> None:
        parser, fields = self._parser, self._fields
        assert parser
        if self._open:  # the stand-in for a head that offered an upgrade
            self._target.clear()
            return
        # One pass over all of them costs less than a call for each.
        head = b"\n".join([b"".join(self._target), *map(bytes.lower, fields), *map(bytes.rstrip, fields.values())])
        if len(head) > LONGEST_HEAD:
            self._fail(_too_long())
        elif len(self.queue) >= _MOST_QUEUED:
            self._fail(ApiError(429, f"more than {_MOST_QUEUED} requests wait on one connection", "too_many_pipelined"))
        if not self._parser:
            raise ValueError("only an exception stops the parser")
        lines, count = head.decode(errors="surrogateescape").split("\n"), len(fields)
        headers = dict(zip(lines[count:0:-1], lines[:count:-1], strict=True))
        method, old_version = parser.get_method().decode(), parser.get_http_version() < "1.1"
        self._open = HttpRequest(method, lines[0], headers, parser.should_keep_alive(), old_version, [])
        self.queue.append(self._open)
        self._target.clear()
        self._fruitless = 0

    def on_body(self, piece: bytes) -> None:
        assert self._open
        self._open.unread.append(piece)
        self._fruitless = 0

    def on_message_complete(self) -> None:
        assert self._open
        self._open.complete, self._open = True, None
        self._fields.clear()  # only now, so that trailers go too


def _too_long() -> ApiError:
    return ApiError(431, f"the request's address and headers are longer than {LONGEST_HEAD} bytes", "headers_too_large")
