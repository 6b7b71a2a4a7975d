"""Finds the token counts in a relayed answer, without parsing it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from samestream.core.events import usage_of
from samestream.core.jsonio import Object

_EDGE = 2048  # bytes; the counts are before or after the results, which may be very long


def _count(*names: str) -> re.Pattern[bytes]:
    return re.compile(rb'(?<!\\)"(?:%b)"\s*+:\s*+(\d{1,12})\b' % "|".join(names).encode())


# Each server's names for the input tokens and the output tokens.
_NAMES = (
    ("prompt_tokens", "completion_tokens"),  # OpenAI's API and SGLang
    ("input_tokens", "output_tokens"),  # Anthropic's API
    ("tokens_evaluated", "tokens_predicted"),  # llama-server
    ("prompt_n", "predicted_n"),
    ("input_length", "generated_tokens"),  # TGI
    ("x-prompt-tokens", "x-generated-tokens"),
    ("prompt_eval_count", "eval_count"),  # Ollama
)
_INPUT = _count(*(name for name, _ in _NAMES))
_OUTPUT = _count(*(name for _, name in _NAMES))
_TOTAL = _count("total_tokens")
_NUMBERED_TOKEN = re.compile(rb'\{"index":(\d{1,12}),"token":')  # TGI's stream has no other count by default


class Edges(NamedTuple):
    """The start and the end of an answer."""

    start: bytes = b""
    end: bytes = b""

    def extended(self, pieces: Iterable[bytes]) -> "Edges":
        start, end = self
        for piece in pieces:
            start += piece[: _EDGE - len(start)]
            end = (end + piece[-_EDGE:])[-_EDGE:]
        return Edges(start, end)

    def usage(self) -> Object | None:
        output = self._largest(_OUTPUT) or self._largest(_NUMBERED_TOKEN)
        prompt = max(self._largest(_INPUT), self._largest(_TOTAL) - output)
        return usage_of(prompt, output) if prompt or output else None

    def _largest(self, count: re.Pattern[bytes]) -> int:
        return max(map(int, count.findall(self.end) + count.findall(self.start)), default=0)
