"""Turns a conversation into the prompt that a backend would give its model."""

import asyncio
import datetime
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from samestream.config.packs import Render
from samestream.core import jsonio
from samestream.core.jsonio import Object
from samestream.dialects.dialect import Dialect
from samestream.upstream.call import Message

if TYPE_CHECKING:
    from samestream.upstream.backend import Backend

# The first three statuses mean that the template refused. The others mean that the route or model is missing.
_NO_PROMPT = (400, 422, 500, 404, 405, 501)


class Renderer:
    def __init__(self, backend: "Backend", dialect: Dialect, client: Mapping[str, str], model: str) -> None:
        assert dialect.pack.render
        self._backend, self._dialect, self._model = backend, dialect, model
        self._route: Render = dialect.pack.render
        self._client = backend.credentials.for_probe(client)
        self._source: Any = None

    async def render(self, params: Object) -> str | None:
        """Returns the prompt, or None if the backend refuses the request.

        Raises ApiError if the backend is unavailable.
        """
        route, body = self._route, self._dialect.render_body(self._model, params)
        if route.source:
            entry = self._backend.models.get(self._model, {})
            path = route.path.replace("{name}", quote(str(entry.get("model_name", self._model)), safe=""))
            self._source = self._source or await self._ask(path, None, route.answer)
            return await asyncio.to_thread(_apply, self._source, body) if type(self._source) is str else None
        prompt = await self._ask(route.path, body | route.also, route.answer)
        if route.decode and type(prompt) is list:
            prompt = await self._ask(route.decode, {"model": self._model, "tokens": prompt}, "prompt", "text")
        return prompt if type(prompt) is str else None

    async def _ask(self, path: str, body: Object | None, *fields: str) -> Any:
        backend = self._backend
        headers = backend.credentials.headers(self._client)
        message = Message("POST", path, headers, jsonio.dumps(body)) if body else Message("GET", path, headers)
        answer = await backend.fetch(message, patient=False)
        backend.credentials.note_status(self._client, answer.status)
        if answer.status >= 300 and answer.status not in _NO_PROMPT:
            raise backend.error_in(answer, headers)
        for field in fields:
            value = answer.json()
            for key in field.split("."):
                value = value.get(key) if type(value) is dict else None
            if value is not None:
                return value
        return None


def _apply(source: str, body: Object) -> str | None:
    """Renders a published template as the transformers library does, in Jinja's sandbox."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment  # imported late, because few servers need it

    def refuse(message: str) -> None:
        raise ValueError(message)

    def parsed(call: Object) -> Object:
        return call | {"function": call["function"] | {"arguments": json.loads(call["function"]["arguments"])}}

    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.globals |= {"raise_exception": refuse, "strftime_now": datetime.date.today().strftime}
    sandbox.filters["tojson"] = lambda value, **_: json.dumps(value, ensure_ascii=False)
    messages = [
        one | {"tool_calls": list(map(parsed, one["tool_calls"]))} if "tool_calls" in one else one
        for one in body["messages"]
    ]
    values = {"add_generation_prompt": True, "bos_token": "", "eos_token": ""} | body | {"messages": messages}
    try:
        return sandbox.from_string(source).render(values | body.get("chat_template_kwargs", {}))
    except Exception:  # a template can fail in any way
        return None
