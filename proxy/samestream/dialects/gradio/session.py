"""Runs a request as a chain of calls in a session of its own, as a browser tab would."""

import contextlib
import secrets
from typing import Any

from samestream.core import jsonio
from samestream.core.errors import bad_answer
from samestream.core.jsonio import Object
from samestream.dialects.dialect import Outgoing
from samestream.dialects.gradio.app import GradioApp, Link
from samestream.dialects.gradio.decoder import job_failure
from samestream.dialects.gradio.inputs import ChatTurn, variable_in
from samestream.dialects.script import Script, ScriptRequest, fetch_json


class GradioSession:
    def __init__(self, app: GradioApp, values: Object, outgoing: Outgoing) -> None:
        self._prefix = app.prefix
        self._values = values
        self._outgoing = outgoing
        self._hash = secrets.token_hex(12)
        self._shown: dict[int, Any] = {}  # what the page's components would hold by now

    def start(self, turns: list[ChatTurn], chain: list[Link]) -> Script[None]:
        for turn in turns:
            for file, (extension, data) in zip(turn.files, turn.pictures, strict=True):
                file |= {
                    "path": (yield from self._upload(extension, data)),
                    "orig_name": f"image.{extension}",
                    "mime_type": f"image/{extension}",
                }
        yield from self.run(chain[:-1])
        self._outgoing.method, self._outgoing.path = "GET", (yield from self._join(chain[-1]))

    def run(self, chain: list[Link]) -> Script[None]:
        for link in chain:
            if link.endpoint.queued:
                data = _result((yield ScriptRequest("GET", (yield from self._join(link)))))
            else:
                data = (yield from fetch_json(f"{self._prefix}/run/predict", self._call(link))).get("data", ())
            for slot, value in zip(link.endpoint.outputs, data, strict=False):
                if not (isinstance(value, dict) and value.get("__type__") == "update"):
                    self._shown[slot.component] = value
                elif "value" in value:
                    self._shown[slot.component] = value["value"]

    def _upload(self, extension: str, data: bytes) -> Script[str]:
        boundary = secrets.token_hex(16)
        head = f'--{boundary}\r\ncontent-disposition: form-data; name="files"; filename="image.{extension}"\r\n\r\n'
        form = head.encode() + data + f"\r\n--{boundary}--\r\n".encode()
        answer = yield ScriptRequest(
            "POST", f"{self._prefix}/upload", form, f"multipart/form-data; boundary={boundary}"
        )
        try:
            return str(jsonio.loads(answer)[0])
        except (ValueError, LookupError, TypeError):
            raise bad_answer("the Gradio app did not accept an uploaded image") from None

    def _call(self, link: Link) -> Object:
        data = []
        for at, slot in enumerate(link.endpoint.inputs):
            value = self._shown.get(slot.component, slot.props.get("value"))
            if at in link.mapped:
                name = variable_in(link.mapped[at])
                value = link.mapped[at] if name is None else self._values.get(name, value)
            self._shown[slot.component] = value
            data.append(None if slot.kind == "state" else "" if value is None and slot.kind == "textbox" else value)
        if link.output is not None or not self._outgoing.path:  # later calls come after the record has closed
            self._outgoing.body["calls"].append({"endpoint": link.endpoint.name or link.endpoint.number, "data": data})
        return {"data": data, "fn_index": link.endpoint.number, "session_hash": self._hash}

    def _join(self, link: Link) -> Script[str]:
        """Queues a job, and returns the path of its stream."""
        joined = yield from fetch_json(f"{self._prefix}/queue/join", self._call(link), starts_work=True)
        if not isinstance(joined, dict) or "event_id" not in joined:
            raise bad_answer("the Gradio app did not queue the job")
        job = {"session_hash": self._hash, "fn_index": link.endpoint.number, "event_id": joined["event_id"]}
        self._outgoing.abort = f"{self._prefix}/cancel", job
        return f"{self._prefix}/queue/data?session_hash={self._hash}"


def _result(stream: bytes) -> list[Any]:
    for line in stream.splitlines():
        with contextlib.suppress(ValueError, AttributeError):
            message = jsonio.loads(line.removeprefix(b"data:"))
            if failure := job_failure(message):
                raise failure
            if message.get("msg") == "process_completed":
                return list(message["output"]["data"])
    raise bad_answer("the Gradio app ended a call of the chain without a result")
