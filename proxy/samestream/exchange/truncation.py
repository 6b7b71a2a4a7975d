"""Shortens an over-long prompt, counting with the backend's own tokenizer."""

import contextlib
from collections.abc import Mapping
from typing import Any

from samestream.config.packs import TokenizerRoute
from samestream.config.schema import Truncate
from samestream.core import jsonio
from samestream.core.errors import ApiError, bad_answer
from samestream.core.jsonio import Object
from samestream.core.request import Request
from samestream.core.text import excerpt
from samestream.dialects.dialect import Dialect
from samestream.policy.cuts import kept_tokens, turns_to_drop
from samestream.upstream.backend import Backend, json_of
from samestream.upstream.call import Message

# What decides how a chat template renders.
_RENDERED = (
    "messages",
    "tools",
    "tool_choice",
    "chat_template_kwargs",
    "add_generation_prompt",
    "continue_final_message",
)


class Truncation:
    def __init__(self, rule: Truncate, backend: Backend, dialect: Dialect, client: Mapping[str, str]) -> None:
        self._rule = rule
        self._backend = backend
        self._dialect = dialect
        self._routes = dialect.pack.tokenizer
        self._headers = backend.headers(client)
        self._model = ""

    async def apply(self, request: Request) -> Object | None:
        """Changes the request's input if it is too long, and then returns the counts before and after."""
        self._model = request.model
        before, after = await (self._chat(request) if request.kind == "chat" else self._prompts(request))
        return {"from": before, "to": after, "cut": self._rule.cut} if after < before else None

    async def _chat(self, request: Request) -> tuple[int, int]:
        messages, limit = request.params["messages"], self._rule.tokens
        turns = turns_to_drop(messages, self._rule)

        def without(count: int) -> list[Object]:
            gone = {position for turn in turns[:count] for position in turn}
            return [message for position, message in enumerate(messages) if position not in gone]

        before = await self._count(request, messages)
        if before <= limit:
            return before, before
        too_few, enough = 0, len(turns)
        after = await self._count(request, without(enough)) if turns else before
        if after > limit:
            message = f"the last turn and the instructions alone have {after} tokens, and truncate.tokens is {limit}"
            raise ApiError(400, message, "context_length_exceeded", param="messages")
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            if (count := await self._count(request, without(middle))) <= limit:
                enough, after = middle, count
            else:
                too_few = middle
        request.params["messages"] = without(enough)
        return before, after

    async def _count(self, request: Request, messages: list[Object]) -> int:
        body = request.params | {"messages": self._dialect.shape_messages(messages)}
        rendered = await self._ask(self._routes.chat, {name: body[name] for name in _RENDERED if name in body})
        return len(await self._encode(rendered) if isinstance(rendered, str) else rendered)

    async def _prompts(self, request: Request) -> tuple[int, int]:
        prompts, limit = request.prompts, self._rule.tokens
        encoded = [await self._encode(prompt) if isinstance(prompt, str) else prompt for prompt in prompts]
        if any(len(tokens) > limit for tokens in encoded):
            cut = [await self._cut(prompt, tokens) for prompt, tokens in zip(prompts, encoded, strict=True)]
            request.params["prompt"] = cut[0] if len(cut) == 1 else cut
        return sum(map(len, encoded)), sum(min(len(tokens), limit) for tokens in encoded)

    async def _cut(self, prompt: Any, tokens: list[Any]) -> Any:
        as_ids = self._routes.takes_ids or not isinstance(prompt, str)
        if len(tokens) <= self._rule.tokens:
            return tokens if as_ids else prompt
        special = 0
        if self._rule.cut == "start" and isinstance(prompt, str):
            # A model misbehaves without the token that starts every text, and an empty text shows which that is.
            with contextlib.suppress(ApiError):
                special = int((await self._encode(""))[:1] == tokens[:1])
        head, tail = kept_tokens(tokens, self._rule, special)
        if as_ids:
            return head + tail
        if route := self._routes.decode:
            return await self._ask(route, {route.field: head + tail})
        start = prompt[: max((token["stop"] for token in head), default=0)]
        return start + (prompt[tail[0]["start"] :] if tail else "")

    async def _encode(self, text: str) -> list[Any]:
        route = self._routes.encode
        return list(await self._ask(route, {route.field: text} if route else {}))

    async def _ask(self, route: TokenizerRoute | None, fields: Object) -> Any:
        if not route:
            raise ApiError(400, self._dialect.pack.cannot_truncate(), "truncate_unsupported")
        body = jsonio.dumps({"model": self._model} | route.also | fields)
        answer = await self._backend.ask(Message("POST", route.path, self._headers, body))
        if answer.status >= 300:
            error = self._backend.refusal(answer, self._headers)
            error.message = f"`truncate` could not count tokens with {route.path}: {error.message}"
            raise error
        value = json_of(answer)
        value = value.get(route.answer) if isinstance(value, dict) else value
        if not isinstance(value, str | list):
            raise bad_answer(f"the answer of {route.path} cannot be read: {excerpt(answer.body)}")
        return value
