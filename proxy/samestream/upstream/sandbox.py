"""Renders a chat template that a backend published, as the transformers library does.

This file runs as a process of its own, because Jinja's sandbox bounds neither time nor memory. It reads
`[template, requests]` as JSON, and writes a list with each request's prompt, or null where the template fails.
"""

import contextlib
import datetime
import json
import resource
import sys
from typing import Any

from jinja2 import Template
from jinja2.sandbox import ImmutableSandboxedEnvironment

_MOST_MEMORY = 512 << 20
_LONGEST_PROMPT = 1 << 20


def _refuse(message: str) -> None:
    raise ValueError(message)


def _compiled(source: str) -> Template:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.globals |= {"raise_exception": _refuse, "strftime_now": datetime.date.today().strftime}
    sandbox.filters["tojson"] = lambda value, **_: json.dumps(value, ensure_ascii=False)
    return sandbox.from_string(source)


def _prompt(template: Template, body: dict[str, Any]) -> str | None:
    values = {"add_generation_prompt": True, "bos_token": "", "eos_token": ""} | body
    try:
        for message in body["messages"]:
            for call in message.get("tool_calls", ()):
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        prompt = template.render(values | body.get("chat_template_kwargs", {}))
    except Exception:  # a template can fail in any way
        return None
    return prompt if len(prompt) <= _LONGEST_PROMPT else None


def main() -> None:
    with contextlib.suppress(ValueError, OSError):  # macOS refuses this limit
        resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY, _MOST_MEMORY))
    source, bodies = json.load(sys.stdin.buffer)
    template = _compiled(source)
    json.dump([_prompt(template, body) for body in bodies], sys.stdout)


if __name__ == "__main__":
    main()
