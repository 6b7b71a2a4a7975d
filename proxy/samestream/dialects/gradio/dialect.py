"""Runs a request as a chain of calls in a session of its own, as a browser tab would."""

import contextlib
import secrets
from typing import Any

import yaml

from samestream.config.packs import Common, DialectPack
from samestream.config.schema import AppMapping
from samestream.core import jsonio
from samestream.core.errors import ApiError, bad_answer
from samestream.core.jsonio import Object
from samestream.core.request import Request
from samestream.dialects.decoder import Expected
from samestream.dialects.dialect import Dialect, Handling, Outgoing
from samestream.dialects.gradio.app import App, Link, Slot
from samestream.dialects.gradio.decoder import GradioDecoder, job_failure
from samestream.dialects.gradio.inputs import (
    CONVERSATION,
    Knobs,
    Turn,
    assign_roles,
    history_for,
    turns_of,
    unsupported,
)
from samestream.dialects.script import Script, Step, fetch_json


class Gradio(Dialect):
    """Knows no app until it has surveyed one."""

    decoder_type = GradioDecoder

    def survey(self, mapping: AppMapping) -> Script[Dialect]:
        config = yield from fetch_json("/config")
        info = {}
        try:
            with contextlib.suppress(ApiError):  # an app may hide it; labels are left then
                info = yield from fetch_json(f"{config.get('api_prefix') or ''}/info")
            app = App(config, info)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise bad_answer("the backend's /config is not that of a Gradio app") from None
        if not str(config.get("protocol")).startswith("sse_v"):
            raise bad_answer(f"Gradio {app.major} with this protocol is too old; the app needs 4.16 or newer")
        return _Surveyed(self.pack, self.common, app, mapping)

    def _encode(self, request: Request, handling: Handling, card: Object | None) -> Outgoing:
        body = {"note": "the calls depend on the app, which is asked for them with each request"}
        return Outgoing("/queue/join", body, {}, [], Expected(True, True, request.model, 1))


class _Surveyed(Gradio):
    def __init__(self, pack: DialectPack, common: Common, app: App, mapping: AppMapping) -> None:
        super().__init__(pack, common)
        self._app = app
        self._mapping = mapping

    def _chain(self, with_history: bool) -> list[Link]:
        calls = self._mapping.calls
        chain = self._app.mapped_chain(calls) if calls else self._app.guessed_chain(with_history)
        assign_roles(chain, self.pack)
        return chain

    def _encode(self, request: Request, handling: Handling, card: Object | None) -> Outgoing:
        turns = turns_of(request)
        *history, last = (turn for turn in turns if turn.role != "system")
        chain = self._chain(bool(history))
        slots = {
            self.common.aliases.get(value[1:], value[1:]): link.endpoint.inputs[at]
            for link in chain
            for at, value in link.mapped.items()
            if isinstance(value, str) and value.startswith("$")
        }
        knobs = Knobs(request, {name: slot for name, slot in slots.items() if name not in CONVERSATION}, self.common)
        values = knobs.values | self._conversation(turns, history, last, slots)
        values |= {alias: values[name] for alias, name in self.common.aliases.items() if name in values}
        output = next(link.output for link in chain if link.output is not None)
        # A chatbot may first be shown with nothing new in it.
        stale = [turn.text.strip() for turn in history[-1:] if turn.role == "assistant" and _answers_in_chatbot(chain)]
        reading = {
            "output": output,
            "diffs": self._app.diffs,
            "placeholders": [*self.pack.placeholders, *self._mapping.placeholders, *stale],
        }
        stream = request.stream or handling.cuts_loops or bool(request.stops)
        body: Object = {"calls": [], "read": reading, "stream": stream}
        outgoing = Outgoing(
            "",
            body,
            knobs.injected,
            knobs.ignored,
            Expected(request.kind == "chat", stream, request.model, 1, sent=body),
        )
        session = _Session(self._app, values, outgoing)
        answering = next(at for at, link in enumerate(chain) if link.output is not None)
        outgoing.before = session.start(turns, chain[: answering + 1])
        outgoing.after = session.run(chain[answering + 1 :]) if chain[answering + 1 :] else None
        return outgoing

    def _conversation(self, turns: list[Turn], history: list[Turn], last: Turn, slots: dict[str, Slot]) -> Object:
        if "message" not in slots:
            raise unsupported("no input of the Gradio app is mapped to $message")
        if history and "history" not in slots:
            raise unsupported("this Gradio app offers no way to set its history, so it can answer only a first message")
        multimodal = slots["message"].kind == "multimodaltextbox"
        if len(last.files) > ("image" in slots) and not (multimodal or "images" in slots):
            raise unsupported(f"this Gradio app takes {'only one image' if 'image' in slots else 'no images'}")
        system = "\n\n".join(turn.text for turn in turns if turn.role == "system")
        text = f"{system}\n\n{last.text}" if system and "system" not in slots else last.text
        values: Object = {"message": {"text": text, "files": last.files} if multimodal else text, "images": last.files}
        values |= {"image": last.files[0] if last.files else None} | ({"system": system} if system else {})
        if history:
            values["history"] = history_for(history, slots["history"], self._app.major)
        return values

    def overview(self) -> str:
        lines = [f"Gradio {self._app.major}, with these endpoints:"]
        for one in self._app.endpoints:
            if one.public:
                inputs, outputs = (", ".join(map(_describe, side)) for side in (one.inputs, one.outputs))
                lines.append(f"  {one.name}({inputs}) -> {outputs}")
        try:
            chain = self._chain(with_history=True)
        except ApiError as error:
            if self._mapping.calls:
                raise
            return "\n".join([*lines, error.message.partition(";")[0].capitalize()])
        calls = [
            {
                "endpoint": link.endpoint.name or link.endpoint.index,
                "inputs": {link.endpoint.inputs[at].name or at: value for at, value in sorted(link.mapped.items())},
            }
            | ({} if link.output is None else {"output": link.output})
            for link in chain
        ]
        lead = (
            "Its mapping, with what is matched by name:"
            if self._mapping.calls
            else "A mapping to start from; it is what applies without one:"
        )
        return "\n".join([*lines, lead, yaml.safe_dump({"mapping": {"calls": calls}}, sort_keys=False).rstrip()])


def _answers_in_chatbot(chain: list[Link]) -> bool:
    return any(link.output is not None and link.endpoint.outputs[link.output].kind == "chatbot" for link in chain)


def _describe(slot: Slot) -> str:
    span = f" {slot.props['minimum']} to {slot.props['maximum']}" if slot.kind == "slider" else ""
    return f"{name}: {slot.kind}{span}" if (name := slot.name or slot.label) else slot.kind + span


class _Session:
    def __init__(self, app: App, values: Object, outgoing: Outgoing) -> None:
        self._prefix = app.prefix
        self._values = values
        self._outgoing = outgoing
        self._hash = secrets.token_hex(12)
        self._shown: dict[int, Any] = {}  # what the page's components would hold by now

    def start(self, turns: list[Turn], chain: list[Link]) -> Script[None]:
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
                data = _result((yield Step("GET", (yield from self._join(link)))))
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
        answer = yield Step("POST", f"{self._prefix}/upload", form, f"multipart/form-data; boundary={boundary}")
        try:
            return str(jsonio.loads(answer)[0])
        except (ValueError, LookupError, TypeError):
            raise bad_answer("the Gradio app did not accept an uploaded image") from None

    def _call(self, link: Link) -> Object:
        data = []
        for at, slot in enumerate(link.endpoint.inputs):
            value = self._shown.get(slot.component, slot.props.get("value"))
            if at in link.mapped:
                mapped = link.mapped[at]
                value = (
                    self._values.get(mapped[1:], value)
                    if isinstance(mapped, str) and mapped.startswith("$")
                    else mapped
                )
            self._shown[slot.component] = value
            data.append(None if slot.kind == "state" else "" if value is None and slot.kind == "textbox" else value)
        if link.output is not None or not self._outgoing.path:  # later calls come after the record has closed
            self._outgoing.body["calls"].append({"endpoint": link.endpoint.name or link.endpoint.index, "data": data})
        return {"data": data, "fn_index": link.endpoint.index, "session_hash": self._hash}

    def _join(self, link: Link) -> Script[str]:
        """Queues a job, and returns the path of its stream."""
        joined = yield from fetch_json(f"{self._prefix}/queue/join", self._call(link), starts_work=True)
        if not isinstance(joined, dict) or "event_id" not in joined:
            raise bad_answer("the Gradio app did not queue the job")
        job = {"session_hash": self._hash, "fn_index": link.endpoint.index, "event_id": joined["event_id"]}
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
