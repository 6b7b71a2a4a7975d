"""Finds the token counts in a relayed answer while it passes, without parsing it."""

import re
from collections import Counter

from samestream.core.events import usage_of
from samestream.core.jsonio import Object

# Each server's names for the input tokens and the output tokens.
_NAMES = (
    (b"prompt_tokens", b"completion_tokens"),  # OpenAI's API and SGLang
    (b"input_tokens", b"output_tokens"),  # Anthropic's API
    (b"tokens_evaluated", b"tokens_predicted"),  # llama-server
    (b"input_length", b"generated_tokens"),  # TGI
    (b"x-prompt-tokens", b"x-generated-tokens"),
    (b"prompt_eval_count", b"eval_count"),  # Ollama
    (b"total_tokens", b""),  # rerank, which has no other count
)
_PAIR_OF = {name: pair for pair in _NAMES for name in pair if name}
_COUNT = re.compile(rb'"(?<!\\")(%b)"\s?:\s?(\d{1,12})(?=\D)' % b"|".join(_PAIR_OF))
_NUMBERED_TOKEN = re.compile(rb'\{"index":(\d{1,12}),"token":')  # TGI's stream has no other count by default
_LONGEST_MATCH = 48


def _shortly_before(byte: bytes, data: bytes) -> int:
    first = data.find(byte)
    return len(data) if first < 0 else first - _LONGEST_MATCH


class TokenCounts:
    """The last counts win, because a stream's counts grow, and a tool call before them may use the same names."""

    def __init__(self) -> None:
        self._counts: Counter[bytes] = Counter()
        self._pair = _NAMES[-1]
        self._numbered = 0
        self._is_batch: bool | None = None  # a list of answers, each with its own counts
        self._tail = b""

    def note(self, name: bytes, count: int) -> None:
        self._counts[name] = count + self._counts[name] if self._is_batch else count
        if name != b"total_tokens":
            self._pair = _PAIR_OF[name]

    def feed(self, data: bytes) -> None:
        if self._is_batch is None:
            self._is_batch = data.lstrip().startswith(b"[")
        data = self._tail + data
        end = 0
        # Vectors hold neither of these bytes, and a search for one byte is many times as quick as a pattern.
        for found in _COUNT.finditer(data, _shortly_before(b"_", data)):
            self.note(found[1], int(found[2]))
            end = found.end()
        for found in _NUMBERED_TOKEN.finditer(data, _shortly_before(b"k", data)):
            self._numbered = int(found[1])
        self._tail = data[max(end, len(data) - _LONGEST_MATCH) :]

    def usage(self) -> Object | None:
        prompt, output = (self._counts[name] for name in self._pair)
        output = output or self._numbered
        return usage_of(prompt, output) if prompt or output else None
