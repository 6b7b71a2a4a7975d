"""One choice of an answer: takes its deltas apart, runs them down the chain and puts them together again."""

from dataclasses import replace

from samestream.core.choices import joined_call
from samestream.core.events import Call, Delta, TokenKind, absorb_unknown
from samestream.core.repair import Flag, Repair
from samestream.repairs import logprobs
from samestream.repairs.chain import build_chain
from samestream.repairs.rules import NO_PROMISE, TextRules
from samestream.repairs.stage import Bypass, Collector, Notes, Progress
from samestream.repairs.text.characters import Halves

# Stages slice their input, so limiting the piece size keeps the cost linear for a non-streaming answer.
_PIECE = 2048


class Choice:
    def __init__(self, index: int, rules: TextRules, notes: Notes) -> None:
        self.progress = Progress(notes)
        self._rules = rules
        self._repaired = notes.repairs.add
        self._output = Collector()
        self._chain = build_chain(rules, index, self._output, self.progress)
        self._index = index
        self._spare: Delta | None = None  # the unknown fields of dropped deltas
        self._halves: dict[str, Halves] = {}
        self._last_call: Call | None = None
        self._said_something = False
        self._offset = 0
        self._kind: TokenKind | None = None
        self._held_logprobs: logprobs.HeldLogprobs | None = None

    def feed(self, delta: Delta) -> Delta | None:
        """Repairs `delta` in place. Returns the delta, or None if nothing is left to send."""
        progress = self.progress
        if progress.cut:
            return None
        if delta.suspect or self._halves:
            self._join_characters(delta)
        if delta.in_delta and delta.refusal:
            progress.refused = True
        progress.arrived = bool(delta.finish)
        if delta.reasoning:
            self._chain.reasoning(delta.reasoning)
        for start in range(0, len(delta.content), _PIECE):
            if not progress.cut:
                self._chain.content(delta.content[start : start + _PIECE])
        if delta.calls and not progress.cut:
            for piece in delta.calls:
                self._chain.call(piece)
        if delta.logprobs:
            self._shape_logprobs(delta, delta.logprobs)
        if delta.logprobs or self._held_logprobs:
            self._hold_logprobs(delta, is_last=bool(progress.cut))
        return self._collect(delta)

    def bypass(self, kind: TokenKind) -> tuple[Bypass, TokenKind] | None:
        """The conditions under which tokens of this kind may skip the stages, and their kind on output."""
        if self.progress.finish or self.progress.cut or self._spare or self._halves or self._held_logprobs:
            return None
        model = kind.model
        stage = self._chain
        bypass = Bypass(kind.channel, model.calls[0] if model.calls else None)
        while stage is not self._output:
            if not stage.allows(bypass):
                return None
            stage = stage.after
        fields = self._reasoning_fields(model) if bypass.channel == "reasoning" else model.reasoning_fields
        leaving = replace(model, calls=[bypass.call] if bypass.call else None, reasoning_fields=fields)
        if not (self._kind and (self._kind.channel, self._kind.model) == (bypass.channel, leaving)):
            self._kind = TokenKind(bypass.channel, leaving)  # encoders cache their frame by this object's identity
        return bypass, self._kind

    def _reasoning_fields(self, delta: Delta) -> tuple[str, ...]:
        wanted = self._rules.settings.reasoning
        return (wanted,) if wanted in ("reasoning", "reasoning_content") else delta.reasoning_fields

    def in_mid_call(self) -> bool:
        return self._chain.in_mid_call()

    def close(self, complete: bool) -> Delta | None:
        """Flushes the output that the stages still hold."""
        for name, halves in self._halves.items():
            if halves.held and name != "arguments" and not self.progress.cut:
                getattr(self._chain, name)("\ufffd")
        if not self.progress.cut:
            self._chain.close(complete)
        delta = Delta(self._index)
        if self._held_logprobs:
            self._hold_logprobs(delta, is_last=True)
        return self._collect(delta)

    def finish(self) -> Delta:
        said = self.progress.finish
        reason = self.progress.cut or said or "stop"
        if reason in ("stop", "tool_calls", "function_call"):
            call = self._last_call
            if not (call and self._rules.forced_call and reason == "stop" and not call.legacy):
                reason = "stop" if not call else "function_call" if call.legacy else "tool_calls"
            is_own_doing = self.progress.cut or self.progress.defect or self._rules.after_defect
            if said and said != reason and not is_own_doing:
                self._repaired(Repair.fix_tool_finish)
        defect = self.progress.defect
        if not self._said_something and (not defect or defect.kind == "dead"):
            self.progress.notes.flags.add(Flag.empty)
        finish = self._spare or Delta(self._index)
        finish.finish = reason
        finish.stop = self.progress.stop
        finish.in_delta = None
        return finish

    def _collect(self, delta: Delta) -> Delta | None:
        output = self._output
        delta.finish = None
        delta.content = "".join(output.texts)
        output.texts.clear()
        if delta.reasoning or output.thoughts:
            delta.reasoning = "".join(output.thoughts)
            output.thoughts.clear()
            delta.reasoning_fields = self._reasoning_fields(delta)
        delta.calls = None
        if output.calls:
            delta.calls = [pieces[0] if len(pieces) == 1 else joined_call(pieces) for pieces in output.calls.values()]
            output.calls = {}
            self._last_call = delta.calls[-1]
        if not (delta.content or delta.has_output):
            if delta.in_choice or delta.in_chunk or delta.in_delta:
                self._spare = self._spare or Delta(self._index)
                absorb_unknown(self._spare, delta)
            return None
        if spare := self._spare:
            absorb_unknown(spare, delta)
            delta.in_delta = spare.in_delta
            delta.in_choice = spare.in_choice
            delta.in_chunk = spare.in_chunk
            self._spare = None
        if not self._said_something:
            self._said_something = bool(delta.content.strip() or delta.calls or any((delta.in_delta or {}).values()))
        return delta

    def _join_characters(self, delta: Delta) -> None:
        def join(name: str, text: str) -> str:
            joined = self._halves.setdefault(name, Halves()).feed(text)
            if joined != text:
                self._repaired(Repair.join_characters)
            return joined

        delta.content = join("content", delta.content)
        delta.reasoning = join("reasoning", delta.reasoning)
        for piece in delta.calls or ():
            piece.arguments = join("arguments", piece.arguments)

    def _hold_logprobs(self, delta: Delta, is_last: bool) -> None:
        """Where the proxy may drop text, log-probabilities wait until theirs has passed."""
        rules = self._rules
        if rules.promise is NO_PROMISE and not (rules.after_defect or (rules.stops and rules.chat)):
            return
        output = self._output
        held = self._held_logprobs = self._held_logprobs or logprobs.HeldLogprobs()
        held.hold(delta.logprobs, output.thoughts, output.texts)
        delta.logprobs = None
        passed = "".join(output.thoughts + output.texts)
        has_passed = bool(passed or output.calls) and passed.endswith(delta.reasoning + delta.content)
        if is_last or (has_passed and (output.calls or not delta.calls)):
            defect = self.progress.defect
            is_rejected = bool(defect and defect.withheld and defect.kind != "dead")
            is_cut = bool(self.progress.stop) or Repair.unwrap_json in self.progress.notes.repairs
            delta.logprobs = held.release(only_shown=is_rejected or is_cut or bool(rules.after_defect))

    def _shape_logprobs(self, delta: Delta, values: dict[str, object]) -> None:
        if self._rules.chat:
            if logprobs.complete_for_chat(values):
                self._repaired(Repair.fix_logprobs)
        elif "tokens" not in values and "content" in values:
            delta.logprobs, self._offset = logprobs.as_completion(values, self._offset)
            self._repaired(Repair.fix_logprobs)
