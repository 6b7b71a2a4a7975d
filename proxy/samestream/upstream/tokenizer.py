"""A backend's own tokenizer, through the routes that its dialect names."""

from collections.abc import Mapping
from types import UnionType
from typing import Any

from samestream.config.dialect_pack import TokenizerRoute
from samestream.core import jsonio
from samestream.core.errors import ApiError, bad_answer
from samestream.core.jsonio import Object
from samestream.core.text import excerpt
from samestream.dialects.dialect import Dialect
from samestream.upstream.backend import Backend
from samestream.upstream.call import Message
from samestream.upstream.replica import Replica

# The request fields that affect how a chat template renders.
_RENDERED = (
    "messages",
    "tools",
    "tool_choice",
    "chat_template_kwargs",
    "add_generation_prompt",
    "continue_final_message",
)


class RemoteTokenizer:
    def __init__(
        self,
        backend: Backend,
        dialect: Dialect,
        client: Mapping[str, str],
        model: str,
        purpose: str,
        replica: Replica | None = None,
    ) -> None:
        """`purpose` names the feature that needs the tokenizer, for error messages."""
        self.routes = dialect.pack.tokenizer
        self._backend = backend
        self._dialect = dialect
        self._headers = backend.credentials.headers(client)
        self._model = model
        self._purpose = purpose
        self._replica = replica

    async def count_chat(self, params: Object) -> int:
        return len(await self.chat(params))

    async def chat(self, params: Object) -> list[Any]:
        body = params | {"messages": self._dialect.shape_messages(params["messages"])}
        rendered = await self.ask(self.routes.chat, {name: body[name] for name in _RENDERED if name in body})
        return await self.encode(rendered) if isinstance(rendered, str) else list(rendered)

    async def encode(self, text: str) -> list[Any]:
        route = self.routes.encode
        return list(await self.ask(route, {route.field: text} if route else {}))

    async def ask(self, route: TokenizerRoute | None, fields: Object, kind: type | UnionType = str | list) -> Any:
        if not route:
            raise ApiError(400, self._dialect.pack.cannot_truncate(), "truncate_unsupported")
        body = jsonio.dumps({"model": self._model} | route.also | fields)
        answer = await self._backend.fetch(Message("POST", route.path, self._headers, body), self._replica)
        if answer.status >= 300:
            error = self._backend.error_in(answer, self._headers)
            raise error.replace(message=f"{self._purpose} could not count tokens with {route.path}: {error.message}")
        value = answer.json()
        for key in route.answer.split("."):
            value = value.get(key) if isinstance(value, dict) else value
        if not isinstance(value, kind):
            raise bad_answer(f"the answer of {route.path} cannot be read: {excerpt(answer.body)}")
        return value
