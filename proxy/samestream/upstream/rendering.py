"""Turns a conversation into the prompt that a backend would give its model."""

import asyncio
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from samestream.config.dialect_pack import Render
from samestream.core import jsonio
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.dialects.dialect import Dialect
from samestream.policy.fitting.template import PROBES
from samestream.upstream.backend import Backend
from samestream.upstream.call import Message
from samestream.upstream.replica import Replica

_REFUSED = (400, 422, 500)  # servers answer 500 for an exception in the template
_NO_ROUTE = (404, 405, 501)
_SANDBOX = Path(__file__).with_name("sandbox.py")
_SANDBOX_SECONDS = 5


class Renderer:
    """Each method raises ApiError if the backend is unavailable."""

    def __init__(
        self,
        backend: Backend,
        dialect: Dialect,
        client: Mapping[str, str],
        model: str,
        params: Object | None = None,
        replica: Replica | None = None,
    ) -> None:
        """`params` are those of a client's request. The ones that decide how the model is loaded are kept."""
        assert dialect.pack.render
        self._backend = backend
        self._dialect = dialect
        self._model = model
        self._replica = replica
        self._route: Render = dialect.pack.render
        self._client = backend.credentials.for_probe(client)
        self._loading = {name: params[name] for name in self._route.carries if params and name in params}

    async def render(self, params: Object) -> str | None:
        """Returns the prompt, or None if the backend refuses the request or has no such route."""
        (prompt,) = [prompt async for prompt in self.render_each([params])]
        return prompt

    async def render_each(self, requests: Sequence[Object]) -> AsyncIterator[str | None]:
        """One after another, because llama-server spends a worker on each open connection."""
        if self._route.source:
            for prompt in await self._from_source(requests):
                yield prompt
        else:
            for params in requests:
                yield await self._confirmed(params)

    async def _confirmed(self, params: Object) -> str | None:
        """A refusal counts only if it comes again after the server has rendered a plain conversation."""
        try:
            return await self._by_backend(params)
        except ApiError as error:
            if not _is_refusal(error):
                raise
        try:
            plain = await self._by_backend(PROBES["plain"])
        except ApiError as error:
            if _is_refusal(error) and error.status < 500:  # the route takes no conversation at all
                return None
            raise
        if params == PROBES["plain"]:
            return plain
        try:
            return await self._by_backend(params)
        except ApiError as error:
            if _is_refusal(error):
                return None
            raise

    async def _by_backend(self, params: Object) -> str | None:
        route = self._route
        body = self._dialect.render_body(self._model, self._loading | params)
        for name, value in route.also.items():
            body[name] = body.get(name, {}) | value if type(value) is dict else value
        prompt = await self._ask(route.path, body, route.answer)
        if route.decode and type(prompt) is list:
            prompt = await self._ask(
                route.decode, {"model": self._model, "tokens": prompt} | route.decode_also, "prompt", "text"
            )
        return prompt if type(prompt) is str else None

    async def _from_source(self, requests: Sequence[Object]) -> list[str | None]:
        name = self._backend.models.get(self._model, {}).get("model_name", self._model)
        path = self._route.path.replace("{name}", quote(str(name), safe=""))
        try:
            source = await self._ask(path, None, self._route.answer)
        except ApiError as error:
            if error.status not in (400, 404):  # these say that the family publishes no template
                raise
            source = None
        if type(source) is not str:
            return [None] * len(requests)
        bodies = [self._dialect.render_body(self._model, params) for params in requests]
        return await asyncio.to_thread(_in_sandbox, source, bodies)

    async def _ask(self, path: str, body: Object | None, *fields: str) -> Any:
        """The first of these fields that the answer has. None if the route is missing."""
        backend = self._backend
        headers = backend.credentials.headers(self._client)
        message = Message("POST", path, headers, jsonio.dumps(body)) if body else Message("GET", path, headers)
        answer = await backend.fetch(message, self._replica, patient=False)
        backend.credentials.note_status(self._client, answer.status)
        if answer.status >= 300:
            error = backend.error_in(answer, headers)
            if answer.status not in _NO_ROUTE or error.code == "model_not_found":  # a model may be loaded later
                raise error
        for field in fields:
            value = answer.json()
            for key in field.split("."):
                value = value.get(key) if type(value) is dict else None
            if value is not None:
                return value
        return None


def _is_refusal(error: ApiError) -> bool:
    return error.status in _REFUSED


def _in_sandbox(source: str, bodies: list[Object]) -> list[str | None]:
    command = [sys.executable, "-P", str(_SANDBOX)]
    try:
        given = jsonio.dumps([source, bodies])
        done = subprocess.run(command, input=given, capture_output=True, timeout=_SANDBOX_SECONDS, check=True)
    except (subprocess.SubprocessError, OSError):
        return [None] * len(bodies)
    return list(jsonio.loads(done.stdout))
