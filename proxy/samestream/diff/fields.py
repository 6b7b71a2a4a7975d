"""Where two JSON values differ."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from samestream.core.jsonio import dumps
from samestream.core.text import one_line

_CONTEXT = 30


def common_start(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071  # a character-wise prefix is intended


class Difference(NamedTuple):
    path: str
    a: Any  # None where it is absent
    b: Any

    @property
    def weight(self) -> float:
        """Up to 1; a small edit of a long text weighs little."""
        if not (isinstance(self.a, str) and isinstance(self.b, str)):
            return 1
        words_a = set(self.a[:20_000].split())
        words_b = set(self.b[:20_000].split())
        return 1 - 0.99 * len(words_a & words_b) / (len(words_a | words_b) or 1)

    def sides(self) -> tuple[str, str]:
        """Both values, shortened to one line. Strings start just before their first difference."""
        texts = isinstance(self.a, str) and isinstance(self.b, str)
        start = max(0, common_start(self.a, self.b) - _CONTEXT) if texts else 0

        def shown(value: Any) -> str:
            if value is None:
                return "nothing"
            if isinstance(value, str):
                end = start + 3 * _CONTEXT
                before = "…" if start else ""
                after = "…" if len(value) > end else ""
                value = before + value[start:end] + after
            return one_line(dumps(value).decode(), 4 * _CONTEXT)

        return shown(self.a), shown(self.b)


def differences(a: Any, b: Any, path: str = "") -> Iterator[Difference]:
    if isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            yield from differences(a.get(key), b.get(key), f"{path}.{key}" if path else key)
        if a.keys() == b.keys() and list(a) != list(b):
            yield Difference(f"{path} (order of keys)", list(a), list(b))
    elif isinstance(a, list) and isinstance(b, list):
        for index in range(max(len(a), len(b))):
            yield from differences(
                a[index] if index < len(a) else None, b[index] if index < len(b) else None, f"{path}[{index}]"
            )
    elif a != b or isinstance(a, bool) != isinstance(b, bool):
        yield Difference(path, a, b)
