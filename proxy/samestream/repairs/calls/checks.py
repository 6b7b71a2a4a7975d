"""Holds a turn's tool calls to what the request asked for, and flags the calls that the client will have to correct."""

from dataclasses import replace

from samestream.core.events import Call, Defect, merged
from samestream.core.jsonio import arguments_value, whole_value
from samestream.core.repair import Flag, Repair
from samestream.core.text import one_line
from samestream.repairs.calls.syntax import Tools
from samestream.repairs.json.response_format import json_in
from samestream.repairs.json.validity import mismatch
from samestream.repairs.rules import Promise, TextRules
from samestream.repairs.stage import Bypass, Progress, Stage


class ForcedCall(Stage):
    """Under a `tool_choice` that demands a call, content is held until there is one."""

    def __init__(self, after: Stage, progress: Progress, promise: Promise) -> None:
        super().__init__(after, progress)
        self._promise = promise
        self._held: list[str] | None = []  # None once there is a call

    def allows(self, bypass: Bypass) -> bool:
        return self._held is None or bypass.channel == "reasoning"

    def content(self, text: str) -> None:
        if self._held is None:
            self.after.content(text)
        else:
            self._held.append(text)

    def call(self, piece: Call) -> None:
        self._release()
        self.after.call(piece)

    def close(self, complete: bool) -> None:
        progress = self.progress
        if self._held is not None and progress.ended_by_model(complete) and not (progress.defect or progress.refused):
            self._without_call("".join(self._held))
        self._release()
        self.after.close(complete)

    def _without_call(self, text: str) -> None:
        name = self._promise.named_tool
        arguments = json_in(text, lists=False) if name and text.lstrip().startswith(("{", "`")) else None
        if arguments and isinstance(whole_value(arguments), dict):
            self.repaired(Repair.wrap_arguments)
            self._held = None
            self.after.call(Call(name=name, arguments=arguments.strip(), whole=True, lifted=True))
            return
        self.progress.notes.flags.add(Flag.missing_call)
        if self._promise.binding:
            self._held = None
            wanted = f"the tool `{name}`" if name else "a tool"
            self.progress.defect = Defect("call", f"the answer has to call {wanted}, and it does not", text)

    def _release(self) -> None:
        text = "".join(self._held or ())
        self._held = None
        self.emit(text)


class CallCheck(Stage):
    """The last stage for calls. Each call has one index here, and its first piece has the name."""

    def __init__(self, after: Stage, progress: Progress, rules: TextRules) -> None:
        super().__init__(after, progress)
        self._tools = rules.tools
        self._promise = rules.promise
        self._streamed = rules.streamed
        self._calls: dict[int | None, tuple[Call, list[str]]] = {}
        self._first_held: int | None = None  # the number of the call from which on all pieces are held
        self._held: dict[int | None, tuple[Call, list[str]]] = {}

    def allows(self, bypass: Bypass) -> bool:
        return not bypass.call or (self._first_held is None and bypass.call.index in self._calls)

    def call(self, piece: Call) -> None:
        promise = self._promise
        if piece.index not in self._calls:
            if promise.one_call and self._calls:
                self.repaired(Repair.drop_extra_calls)
                return
            if self._first_held is None and self._needs_holding(piece):
                self._first_held = len(self._calls)
            self._calls[piece.index] = (replace(piece), [])
        self._calls[piece.index][1].append(piece.arguments)
        if self._first_held is None:
            self.after.call(piece)
            return
        first, parts = self._held.setdefault(piece.index, (piece, []))
        parts.append(piece.arguments)
        if first is not piece:
            first.extra = merged(first.extra, piece.extra)

    def _needs_holding(self, first: Call) -> bool:
        promise = self._promise
        # No grammar was behind a call that the model wrote as text, or one to the wrong tool.
        is_suspect = first.lifted or not self._is_allowed(first)
        is_promised = promise.binding and bool(promise.strict or promise.allowed)
        return is_promised and (promise.holds_calls or is_suspect or not self._streamed)

    def _is_allowed(self, call: Call) -> bool:
        return not self._promise.allowed or call.name in self._promise.allowed

    def close(self, complete: bool) -> None:
        progress = self.progress
        calls = [replace(first, arguments="".join(parts)) for first, parts in self._calls.values()]
        finished = calls if progress.ended_by_model(complete) else calls[:-1]
        reasons = [reason for call in finished if (reason := self._judge(call))]
        if reasons and self._promise.binding and progress.ended_by_model(complete):
            progress.defect = Defect("call", reasons[0], calls=calls, withheld=self._first_held == 0)
        elif complete or not self._streamed:  # after a failure, a stream's client gets nothing unchecked
            for first, parts in self._held.values():
                self.after.call(replace(first, arguments="".join(parts)))
        self.after.close(complete)

    def _judge(self, call: Call) -> str | None:
        """Flags and counts the call. Returns the reason if it breaks a promise."""
        name = call.name or ""
        flag, problem = _problem(call, self._tools, self._promise.patterns)
        self.progress.notes.calls.append(flag or "valid")
        if flag:
            self.progress.notes.flags.add(flag)
        if not self._is_allowed(call):
            self.progress.notes.flags.add(Flag.missing_call if self._promise.needs_call else Flag.unknown_tool)
            allowed = one_line(" or ".join(f"`{one}`" for one in sorted(self._promise.allowed or ())))
            return f"the answer may call only the tool {allowed}, and not `{one_line(name, 80)}`"
        return f"the arguments for `{name}` {problem}" if flag and name in self._promise.strict else None


def _problem(call: Call, tools: Tools, patterns: int) -> tuple[Flag | None, str]:
    if call.name not in tools:
        return Flag.unknown_tool, ""
    value = arguments_value(call.arguments)
    if not isinstance(value, dict):
        return Flag.invalid_json, "are not a valid JSON object"
    if problem := mismatch(value, tools[call.name or ""], patterns):
        return Flag.schema_mismatch, f"do not fit its schema: {problem}"
    return None, ""
