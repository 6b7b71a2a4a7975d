"""The probe conversations that test a backend's chat template, and what their results reveal."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from samestream.config.packs import PLAIN_MODEL, ModelPack, Packs, TemplateSupport
from samestream.core.jsonio import Object, dumps

SWITCHES = ("enable_thinking", "thinking")
KEEP_SWITCHES = {"preserve_thinking": True, "clear_thinking": False}  # and the value that keeps old thoughts
_NOTE_ROLES = ("system", "developer")
_THOUGHT = dict.fromkeys(("reasoning_content", "reasoning"), "PROBEthought")
_MARK = re.compile(r"PROBE[a-z]+")
_CALL_MARKER = re.compile(
    r"[<\[][^<>\[\]\s\"]{0,40}(?:call|invoke|func|action|tool)[^<>\[\]\s\"]{0,40}[>\]]?", re.IGNORECASE
)
_FUNCTION = {
    "name": "look_up",
    "description": "PROBEtool",
    "parameters": {
        "type": "object",
        "properties": {"word": {"type": "string", "description": "A word."}},
        "required": [],
    },
}
_TOOLS = [{"type": "function", "function": _FUNCTION}]


class Opening(NamedTuple):
    """How the prompt ends for one request."""

    switches: Object  # the request's thinking switches, or the nearest that the template takes
    tag: str  # the tag of the thinking block that the prompt opens, or empty


class PastThoughts(NamedTuple):
    """What a template does with the reasoning of earlier assistant turns."""

    shown: bool = False  # within the current tool loop
    kept: bool = False  # after the next user turn too
    switch: str = ""  # the one that makes it keep them
    note_harms: bool = False  # a system message after a tool result hides the thought, or moves to the top

    @classmethod
    def read(cls, prompts: Mapping[str, str | None]) -> Self:
        def has_thought(probe: str) -> bool:
            return "PROBEthought" in (prompts[probe] or "")

        notes = [prompt for role in _NOTE_ROLES if (prompt := prompts[f"{role} note"]) and "PROBEnote" in prompt]
        moves_note = any(prompt.find("PROBEnote") < prompt.find("PROBEquestion") for prompt in notes)
        if not has_thought("thought"):
            return cls(note_harms=moves_note)
        kept = has_thought("old_thought")
        switch = "" if kept else next(filter(has_thought, KEEP_SWITCHES), "")
        return cls(True, kept, switch, moves_note or any("PROBEthought" not in prompt for prompt in notes))


class ChatTemplate(NamedTuple):
    supports: TemplateSupport
    family: str | None  # the pack whose markers appear in the rendered prompts
    switch: str
    thinks_by_default: bool
    opening: Opening | None = None
    thoughts: PastThoughts = PastThoughts()
    unknown_markers: tuple[str, ...] = ()  # around a call, if no pack reads them

    @classmethod
    def read(cls, prompts: Mapping[str, str | None], packs: Packs) -> Self:
        """`prompts` maps each name in `PROBES` to its rendered prompt, or to None if the backend refused it."""
        shown = {name: shows(PROBES[name], prompt) for name, prompt in prompts.items()}
        # A refusal may come from the route, not the template, so only silently dropped tools are written as text.
        shown["tools"] = prompts["tools"] is None or "PROBEtool" in prompts["tools"]
        if not shown["tool_turns"]:
            shown |= dict.fromkeys(("any_call_id", "user_after_tool", "system_with_tools"), True)
            shown["tool_turns"] = shown["tools"] and prompts["tool_turns"] is None
        supports = TemplateSupport.model_validate({name: shown[name] for name in TemplateSupport.model_fields})
        seen = f"{prompts['plain']}{prompts['tool_turns']}"
        families = [pack for pack in packs.models.values() if pack.detect and all(one in seen for one in pack.detect)]
        family = max(families, key=lambda pack: (pack.pack in packs.own, len("".join(pack.detect))), default=None)
        name = family.pack if family else None
        unknown = _unknown_markers(prompts["tool_turns"] or "", family, packs)
        for switch in SWITCHES:
            on = prompts[f"{switch} True"]
            off = prompts[f"{switch} False"]
            if on and off and on != off:
                return cls(supports, name, switch, prompts["plain"] != off, unknown_markers=unknown)
        return cls(supports, name, "", True, unknown_markers=unknown)


def _unknown_markers(prompt: str, family: ModelPack | None, packs: Packs) -> tuple[str, ...]:
    before, shows_call, _ = prompt.partition("PROBEargument")
    call = before.rpartition("PROBEquestion")[2]
    is_known = any(form.open and form.open in call for pack in packs.models.values() for form in pack.tool_calls)
    if not shows_call or is_known or (family and family.channels):
        return ()
    return tuple(dict.fromkeys(_CALL_MARKER.findall(call)))


def _chat(*roles: str) -> list[Object]:
    return [{"role": role, "content": f"PROBE{'abcdefgh'[at]}"} for at, role in enumerate(roles)]


def _tool_loop(call_id: str = "abcDEF123") -> list[Object]:
    function = {"name": _FUNCTION["name"], "arguments": '{"word": "PROBEargument"}'}
    return [
        {"role": "user", "content": "PROBEquestion"},
        {"role": "assistant", "content": "", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
        {"role": "tool", "content": "PROBEresult", "tool_call_id": call_id, "name": _FUNCTION["name"]},
    ]


def _with_thought(*more: Object, **switches: bool) -> Object:
    """Some templates show thoughts only while thinking is on."""
    question, turn, result = _tool_loop()
    turn |= _THOUGHT
    options = dict.fromkeys(SWITCHES, True) | switches
    return {"messages": [question, turn, result, *more], "tools": _TOOLS, "chat_template_kwargs": options}


PROBES: dict[str, Object] = {
    "plain": {"messages": _chat("user")},
    "system": {"messages": _chat("system", "user")},
    "second_system": {"messages": _chat("system", "system", "user")},
    "late_system": {"messages": _chat("system", "user", "assistant", "system", "user")},
    "developer": {"messages": _chat("developer", "user")},
    "more_developer": {"messages": _chat("system", "developer", "user", "assistant", "developer", "user")},
    "two_users": {"messages": _chat("user", "user")},
    "two_assistants": {"messages": _chat("user", "assistant", "assistant", "user")},
    "assistant_first": {"messages": _chat("assistant", "user")},
    "no_user": {"messages": _chat("system")},
    "tools": {"messages": _chat("user"), "tools": _TOOLS},
    "tool_turns": {"messages": _tool_loop(), "tools": _TOOLS},
    "system_with_tools": {"messages": _chat("system") + _tool_loop(), "tools": _TOOLS},
    "any_call_id": {"messages": _tool_loop("call_0123456789abcdef"), "tools": _TOOLS},
    "user_after_tool": {"messages": _tool_loop() + _chat("user"), "tools": _TOOLS},
    **{
        f"{switch} {value}": {"messages": _chat("user"), "chat_template_kwargs": {switch: value}}
        for switch in SWITCHES
        for value in (True, False)
    },
}
# These matter only for a template that shows a tool loop.
THOUGHT_PROBES: dict[str, Object] = {
    "thought": _with_thought(),
    **{f"{role} note": _with_thought({"role": role, "content": "PROBEnote"}) for role in _NOTE_ROLES},
    "old_thought": _with_thought(*_chat("assistant", "user")),
    **{name: _with_thought(*_chat("assistant", "user"), **{name: keeps}) for name, keeps in KEEP_SWITCHES.items()},
}
# For any other template.
PLAIN_THOUGHT = {
    "messages": [*_chat("user"), {"role": "assistant", "content": "PROBEanswer"} | _THOUGHT, *_chat("user")]
}


def shows(probe: Object, prompt: str | None) -> bool:
    return prompt is not None and all(mark in prompt for mark in _MARK.findall(dumps(probe["messages"]).decode()))


def opened_tag(prompt: str, packs: Packs) -> str:
    tags = {pack.reasoning.open for pack in packs.models.values()}
    return max((tag for tag in tags if prompt.rstrip().endswith(tag)), key=len, default="")


def model_pack(named: ModelPack, template: ChatTemplate | None, packs: Packs) -> ModelPack:
    """The pack chosen by model name, unless that pack cannot parse the markers that the template uses."""
    if not (template and (shown := packs.models.get(template.family or ""))) or shown is named:
        return named
    reads_channels = (named.channels, named.channel_format) == (shown.channels, shown.channel_format)
    reads_calls = reads_channels and all(form in named.tool_calls for form in shown.tool_calls)
    reads_thinking = named.reasoning.open == shown.reasoning.open or named.pack in packs.own
    return named if reads_calls and reads_thinking and named.pack != PLAIN_MODEL else shown
