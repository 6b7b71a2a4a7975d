"""One choice of an answer: takes its deltas apart, runs them down the chain and puts them together again."""

import re

from samestream.core.events import Call, Delta, absorb_unknown
from samestream.core.repair import Flag, Repair
from samestream.repairs import logprobs
from samestream.repairs.chain import build_chain
from samestream.repairs.characters import Halves
from samestream.repairs.rules import TextRules
from samestream.repairs.stage import Notes, Output, Progress

# Stages slice what they are given. Bounded pieces keep their cost linear for an answer that comes whole.
_PIECE = 2048


class Choice:
    def __init__(self, index: int, rules: TextRules, notes: Notes) -> None:
        self.progress = Progress(notes)
        self.steady = False  # it has said something, has not ended, and nothing waits to be joined to the next delta
        self._rules = rules
        self._repaired = notes.repairs.add
        self._output = Output()
        self._chain = build_chain(rules, index, self._output, self.progress)
        self._index = index
        self._spare: Delta | None = None  # the unknown fields of dropped deltas
        self._halves: dict[str, Halves] = {}
        self._last_call: Call | None = None
        self._said_something = False
        self._offset = 0
        self._trigger: re.Pattern[str] | None = None

    def feed(self, delta: Delta) -> Delta | None:
        """Repairs `delta` in place. Returns it, unless nothing of it is left to send."""
        progress = self.progress
        if progress.cut:
            return None
        only_text = not (delta.reasoning or delta.calls or delta.logprobs or delta.suspect or delta.finish)
        if only_text and self.steady and 0 < len(delta.content) <= _PIECE:
            return self._feed_text(delta)
        if delta.suspect or self._halves:
            self.steady = False
            self._join_characters(delta)
        if delta.reasoning:
            self._chain.reasoning(delta.reasoning)
        if len(delta.content) > _PIECE:
            for start in range(0, len(delta.content), _PIECE):
                if not progress.cut:
                    self._chain.content(delta.content[start : start + _PIECE])
        elif delta.content and not progress.cut:
            self._chain.content(delta.content)
        if delta.calls and not progress.cut:
            for piece in delta.calls:
                self._chain.call(piece)
        if delta.logprobs:
            self._shape_logprobs(delta, delta.logprobs)
        return self._collect(delta)

    def trigger(self) -> re.Pattern[str] | None:
        """Content in which this is not found would leave as it came. None if no such thing can be said now."""
        patterns, stage = [], self._chain
        while self.steady and (pattern := stage.trigger()) is not None:
            patterns.append(pattern)
            if (stage := stage.after) is self._output:
                joined = "|".join(filter(None, patterns)) or "(?!)"
                if not self._trigger or self._trigger.pattern != joined:  # many stop strings would overrun re's cache
                    self._trigger = re.compile(joined)
                return self._trigger
        return None

    def _feed_text(self, delta: Delta) -> Delta | None:
        """`feed` for a short piece of content and nothing else, while the choice is steady."""
        output = self._output
        self._chain.content(delta.content)
        delta.content = "".join(output.texts)
        if not delta.content or output.thoughts or output.calls:
            return self._collect(delta)
        output.texts.clear()
        return delta

    def close(self, complete: bool) -> Delta | None:
        """Whatever was still held."""
        for name, halves in self._halves.items():
            if halves.held and name != "arguments" and not self.progress.cut:
                getattr(self._chain, name)("\ufffd")
        if not self.progress.cut:
            self._chain.close(complete)
        return self._collect(Delta(self._index))

    def finish(self) -> Delta:
        said = self.progress.finish
        reason = self.progress.cut or said or "stop"
        if reason in ("stop", "tool_calls", "function_call"):
            call = self._last_call
            if not (call and self._rules.forced_call and reason == "stop" and not call.legacy):
                reason = "stop" if not call else "function_call" if call.legacy else "tool_calls"
            if said and said != reason and not self.progress.cut:
                self._repaired(Repair.fix_tool_finish)
        if not self._said_something:
            self.progress.notes.flags.add(Flag.empty)
        finish = self._spare or Delta(self._index)
        finish.finish, finish.stop, finish.in_delta = reason, self.progress.stop, None
        return finish

    def _collect(self, delta: Delta) -> Delta | None:
        output = self._output
        delta.finish = None
        delta.content = "".join(output.texts)
        output.texts.clear()
        if delta.reasoning or output.thoughts:
            delta.reasoning = "".join(output.thoughts)
            output.thoughts.clear()
            if self._rules.settings.reasoning in ("reasoning", "reasoning_content"):
                delta.reasoning_fields = (self._rules.settings.reasoning,)
        delta.calls = None
        if output.calls:
            delta.calls, output.calls = list(output.calls.values()), {}
            self._last_call = delta.calls[-1]
        if not (delta.content or delta.has_output):
            if delta.in_choice or delta.in_chunk or delta.in_delta:
                self.steady = False
                self._spare = self._spare or Delta(self._index)
                absorb_unknown(self._spare, delta)
            return None
        if spare := self._spare:
            absorb_unknown(spare, delta)
            delta.in_delta, delta.in_choice, delta.in_chunk = spare.in_delta, spare.in_choice, spare.in_chunk
            self._spare = None
        if not self._said_something:
            self._said_something = bool(delta.content.strip() or delta.calls or any((delta.in_delta or {}).values()))
        self.steady = self._said_something and not (self._halves or self.progress.finish)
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

    def _shape_logprobs(self, delta: Delta, values: dict[str, object]) -> None:
        if self._rules.chat:
            if logprobs.complete_for_chat(values):
                self._repaired(Repair.fix_logprobs)
        elif "tokens" not in values and "content" in values:
            delta.logprobs, self._offset = logprobs.as_completion(values, self._offset)
            self._repaired(Repair.fix_logprobs)
