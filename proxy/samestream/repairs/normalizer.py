"""Repairs a backend's deltas: tracks every choice and decides how the answer ended."""

import re
from collections.abc import Mapping

from samestream.core.errors import ApiError
from samestream.core.events import Delta, Ending
from samestream.core.repair import Repair
from samestream.core.text import one_line
from samestream.repairs.choice import Choice
from samestream.repairs.rules import TextRules
from samestream.repairs.stage import Notes

_FAILURE = re.compile("(?i)error|fail|abort|cancel|interrupt|time.?out|exception|crash")


class Normalizer:
    def __init__(
        self, rules: TextRules, notes: Notes, finish_reasons: Mapping[str, str], expected: int, first_index: int = 0
    ) -> None:
        self.error: ApiError | None = None
        self.settled = False  # a rule ended a choice and all others have finished, so the backend can stop
        self.choices: dict[int, Choice] = {}
        self._rules = rules
        self._notes = notes
        self._finish_reasons = finish_reasons
        self._expected = expected
        self._first_index = first_index
        self.ended: set[int] = set()  # the choices that have a finish
        self._any_cut = False

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        repaired = []
        for delta in deltas:
            choice = self.choices.get(delta.index) or self._new_choice(delta.index)
            progress = choice.progress
            finish = delta.finish
            if progress.finish and not progress.cut and delta.has_output:
                self._notes.repairs.add(Repair.delay_finish)
            if choice.feed(delta):
                repaired.append(delta)
            if finish or progress.cut:
                self._end(delta, choice, finish)
                if self.error:
                    break
        return repaired

    def close(self, done: bool, failure: ApiError | None, lost: ApiError | None) -> tuple[list[Delta], Ending]:
        """Returns the output that was still held, and the ending.

        `done`: the backend signalled the end. `failure`: the backend reported an error or sent unreadable data.
        `lost`: the connection failed, which does not matter once every choice has finished.
        """
        if done and not self.choices:
            self._new_choice(self._first_index)
        error = self.failure(done, failure, lost)
        choices = [choice for _, choice in sorted(self.choices.items())]
        tails = [tail for choice in choices if (tail := choice.close(not error))]
        error = error or next(filter(None, (choice.progress.error for choice in choices)), None)
        if error:
            return tails, Ending(error=error)
        defect = next(filter(None, (choice.progress.defect for choice in choices)), None)
        return tails, Ending([choice.finish() for choice in choices], defect=defect)

    def failure(self, done: bool, failure: ApiError | None, lost: ApiError | None) -> ApiError | None:
        if lost and lost.code == "internal_error":  # some of the answer may never have been written
            return lost
        if self.error:
            # An `error` finish often comes with the backend's own error message.
            return failure if failure and self.error.code == "backend_aborted" else self.error
        if self.settled and all(choice.progress.cut for choice in self.choices.values()):
            return None
        if failure:
            # If the connection was lost, that explains the unreadable last event.
            return lost if lost and failure.code == "bad_backend_answer" else failure
        # Some servers ignore `n`, so a choice that never began counts as missing only if the connection failed.
        if self.choices and len(self.ended) >= max(len(self.choices), self._expected if lost and not done else 0):
            return None
        if done and any(choice.in_mid_call() for index, choice in self.choices.items() if index not in self.ended):
            return ApiError(502, "the backend's answer ended in the middle of a tool call", "incomplete_answer")
        if done:
            self._notes.repairs.add(Repair.add_finish)
            return None
        return lost or ApiError(502, "the backend's answer ended before it was finished", "incomplete_answer")

    def reason_for(self, word: str) -> str:
        """Maps a backend's finish reason to OpenAI's, or to `error`."""
        return self._finish_reasons.get(word.lower()) or ("error" if _FAILURE.search(word) else "stop")

    def _new_choice(self, index: int) -> Choice:
        choice = self.choices[index] = Choice(index, self._rules, self._notes)
        return choice

    def _end(self, delta: Delta, choice: Choice, word: str | None) -> None:
        """Ends a choice that a stage has cut, or that the backend has finished with the reason `word`."""
        progress = choice.progress
        if progress.cut:
            self._any_cut = True
            self.error = progress.error
        elif word:
            if (reason := self.reason_for(word)) == "error":
                message = f"the backend ended the answer with `{one_line(word, 40)}`"
                self.error = ApiError(502, message, "backend_aborted")
                return
            if reason != word:
                self._notes.repairs.add(Repair.map_finish_reason)
            if progress.finish:
                self._notes.repairs.add(Repair.drop_repeated_finish)
            if progress.finish not in ("length", "content_filter"):
                progress.finish = reason
            # Some servers report the matched stop string, each under a different field name.
            named = (value for value in (delta.in_choice or {}).values() if value in self._rules.stops)
            progress.stop = progress.stop or next(named, None)
        self.ended.add(delta.index)
        self.settled = self._any_cut and len(self.ended) >= max(self._expected, len(self.choices))
