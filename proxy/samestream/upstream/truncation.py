"""Shortens an over-long prompt, counting with the backend's own tokenizer."""

import contextlib
from typing import Any

from samestream.config.schema import Truncate
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.core.request import Request
from samestream.policy.cuts import kept_tokens, turns_to_drop
from samestream.upstream.tokenizer import RemoteTokenizer


class Truncation:
    def __init__(self, rule: Truncate, tokenizer: RemoteTokenizer) -> None:
        self._rule = rule
        self._tokenizer = tokenizer
        self._routes = tokenizer.routes

    async def apply(self, request: Request) -> tuple[Any, Object | None]:
        """Returns the messages or prompt that fit, and the token counts before and after if anything was cut."""
        cut, before, after = await (self._chat(request) if request.kind == "chat" else self._prompts(request))
        if after < before:
            return cut, {"from": before, "to": after, "cut": self._rule.cut}
        return cut, None

    async def _chat(self, request: Request) -> tuple[Any, int, int]:
        messages = request.params["messages"]
        limit = self._rule.tokens
        turns = turns_to_drop(messages, self._rule)

        def without(count: int) -> list[Object]:
            gone = {position for turn in turns[:count] for position in turn}
            return [message for position, message in enumerate(messages) if position not in gone]

        before = await self._count(request, messages)
        if before <= limit:
            return messages, before, before
        too_few = 0
        enough = len(turns)
        after = await self._count(request, without(enough)) if turns else before
        if after > limit:
            message = f"the last turn and the instructions alone have {after} tokens, and truncate.tokens is {limit}"
            raise ApiError(400, message, "context_length_exceeded", param="messages")
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            if (count := await self._count(request, without(middle))) <= limit:
                enough = middle
                after = count
            else:
                too_few = middle
        return without(enough), before, after

    async def _count(self, request: Request, messages: list[Object]) -> int:
        return await self._tokenizer.count_chat(request.params | {"messages": messages})

    async def _prompts(self, request: Request) -> tuple[Any, int, int]:
        prompts = request.prompts
        limit = self._rule.tokens
        encoded = [await self._tokenizer.encode(prompt) if isinstance(prompt, str) else prompt for prompt in prompts]
        before = sum(map(len, encoded))
        after = sum(min(len(tokens), limit) for tokens in encoded)
        if after == before:
            return request.input, before, after
        cut = [await self._cut(prompt, tokens) for prompt, tokens in zip(prompts, encoded, strict=True)]
        return cut[0] if len(cut) == 1 else cut, before, after

    async def _cut(self, prompt: Any, tokens: list[Any]) -> Any:
        as_ids = self._routes.takes_ids or not isinstance(prompt, str)
        if len(tokens) <= self._rule.tokens:
            return tokens if as_ids else prompt
        special = 0
        if self._rule.cut == "start" and isinstance(prompt, str):
            # A model misbehaves without its BOS token. Encoding an empty text shows which token that is.
            with contextlib.suppress(ApiError):
                special = int((await self._tokenizer.encode(""))[:1] == tokens[:1])
        head, tail = kept_tokens(tokens, self._rule, special)
        if as_ids:
            return head + tail
        if route := self._routes.decode:
            return await self._tokenizer.ask(route, {route.field: head + tail})
        start = prompt[: max((token["stop"] for token in head), default=0)]
        return start + (prompt[tail[0]["start"] :] if tail else "")
