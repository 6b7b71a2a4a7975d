"""A run over a file of requests, with OpenAI's Batch lines for results."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from samestream.apis import APIS, openai
from samestream.apis.embeddings import check_request
from samestream.apis.openai import error_body
from samestream.core import jsonio
from samestream.core.errors import ApiError, UsageError
from samestream.core.jsonio import Object
from samestream.core.paths import EMBEDDINGS
from samestream.core.record import Record
from samestream.core.text import one_line
from samestream.exchange.client import Discarding, Incoming
from samestream.exchange.exchange import generate
from samestream.exchange.gateway import Gateway
from samestream.exchange.routes.relay import relay
from samestream.tools.sending import despite_outages
from samestream.verify.prompt_file import entries_in, request_in

_PATHS = (*APIS, EMBEDDINGS)


class Line(NamedTuple):
    custom_id: str
    path: str
    body: Object


def lines_in(file: Path) -> Iterator[tuple[str, Line]]:
    """Each line with its place. Raises UsageError for a bad one."""
    for name, place, entry in entries_in(file):
        try:
            yield place, _line(name.replace(" ", "-"), entry)
        except (ValueError, ApiError) as error:
            raise UsageError(f"{place}: {error}") from None


def _line(name: str, entry: Any) -> Line:
    if not (isinstance(entry, dict) and entry.keys() & {"body", "url"}):
        asked = request_in(entry)
        path = openai.CHAT.path if "messages" in asked else openai.COMPLETIONS.path
        return Line(str(asked.pop("custom_id", name)), path, asked)
    custom_id = entry.get("custom_id")
    path = entry.get("url", "")
    body = entry.get("body")
    if type(custom_id) not in (str, int) or custom_id == "":
        raise ValueError("`custom_id` must be a text that is not empty")
    if path not in _PATHS:
        raise ValueError(f"`url` must be one of {', '.join(_PATHS)}")
    if str(entry.get("method", "POST")).upper() != "POST" or not isinstance(body, dict):
        raise ValueError("`method` must be POST, and `body` must be an object")
    if path == EMBEDDINGS:
        check_request(path, body)
    elif not (api := APIS[path]).translate:
        openai.parse({"model": "any"} | body, api.kind)
    elif not (api.refers_to and api.refers_to(body)):
        api.translate({"model": "any"} | body, {})
    return Line(str(custom_id), path, body)


def check_file(file: Path) -> tuple[int, bool]:
    """Returns the number of lines, and whether one names no model. Raises UsageError for a bad one."""
    seen = set()
    is_unnamed = False
    for place, line in lines_in(file):
        if hash(line.custom_id) in seen:
            raise UsageError(f"{place}: the `custom_id` {one_line(line.custom_id, 80)} was used on an earlier line")
        seen.add(hash(line.custom_id))
        is_unnamed |= "model" not in line.body
    return len(seen), is_unnamed


class _Collecting(Discarding):
    def __init__(self) -> None:
        super().__init__()
        self.data = b""

    def write(self, data: bytes) -> bool:
        self.data += data
        return True

    async def end(self, data: bytes) -> None:
        self.data += data

    async def send(self, status: int, content_type: str, body: bytes) -> None:
        self.data = body


async def result_of(gateway: Gateway, line: Line, model: str) -> Object:
    """`model` is for a line that names none."""
    asked = {name: value for name, value in line.body.items() if name not in ("stream", "stream_options")}
    data = jsonio.dumps({"model": model} | asked)
    client = _Collecting()

    async def ask() -> Record:
        client.data = b""
        client.begun = False
        incoming = Incoming("POST", line.path, data, route=line.path)
        if line.path == EMBEDDINGS:
            return await relay(gateway, incoming, client)
        return await generate(APIS[line.path], gateway, incoming, client)

    try:
        record = await despite_outages(gateway, ask)
    except ApiError as error:
        return {"id": None, "custom_id": line.custom_id, "response": None, "error": error.body()}
    if record.error:
        failure = record.failure()
        response = {"status_code": failure.status, "request_id": record.id, "body": error_body(failure)}
        problem = {"code": failure.code, "message": failure.message}
    else:
        response = {"status_code": 200, "request_id": record.id, "body": jsonio.loads(client.data)}
        problem = None
    return {"id": f"batch_req_{record.id}", "custom_id": line.custom_id, "response": response, "error": problem}
