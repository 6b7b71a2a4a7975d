"""Writes reference/repairs.md from the names in the code: make docs"""

from pathlib import Path

from samestream.core.repair import Fit, Flag, Repair

PAGE = Path(__file__).with_name("reference") / "repairs.md"
_INTRODUCTION = """\
<!-- `make docs` writes this page from core/repair.py. -->
# Repairs, fitting rules and flags

Each exchange's record names what the proxy changed or noticed. A *repair* changes an [answer](../streams.md).
A *fitting rule* changes a [request](../agents.md#fitting-a-request-to-the-chat-template).
A *flag* marks an exchange that deserves a look.
"""
_TABLES = {"Repairs": Repair, "Fitting rules": Fit, "Flags": Flag}


def text() -> str:
    lines = [_INTRODUCTION]
    for heading, names in _TABLES.items():
        lines += [f"## {heading}", "", "| Name | What happened |", "|---|---|"]
        lines += [f"| `{name}` | {name.meaning} |" for name in names]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
