"""Follows Markdown's code blocks and code spans in text that arrives in pieces."""

import re

_MARK = re.compile(r"`+|~+|\n|[^`~\n]+")


class CodeSpans:
    def __init__(self) -> None:
        self._opened_by = ""
        self._fenced = False
        self._run = ""  # the backticks or tildes at the end, which may yet grow
        self._run_leads = False  # only indentation is before them on their line
        self._line_begun = False

    def feed(self, text: str) -> None:
        for piece in _MARK.findall(text):
            if self._run.startswith(piece[0]):
                self._run += piece
                continue
            self._end_run(piece)
            if piece[0] in "`~":
                self._run, self._run_leads, self._line_begun = piece, not self._line_begun, True
            elif piece == "\n":
                # A span ends with its line, so that a stray backtick hides no later call.
                self._opened_by, self._line_begun = self._opened_by if self._fenced else "", False
            else:
                self._line_begun |= not piece.isspace()

    def inside(self) -> bool:
        """Whether a marker that comes next would be quoted."""
        self._end_run("<")
        return bool(self._opened_by)

    def _end_run(self, following: str) -> None:
        run, self._run = self._run, ""
        if not run:
            return
        if not self._opened_by:
            self._fenced = len(run) >= 3 and (self._run_leads or run[0] == "`")
            self._opened_by = run if self._fenced or run[0] == "`" else ""
        elif run.startswith(self._opened_by) if self._fenced else run == self._opened_by:
            # Within a block, backticks with a language behind them are an example of a block.
            self._opened_by = self._opened_by if self._fenced and following[0].isalnum() else ""
