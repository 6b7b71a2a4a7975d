"""Follows Markdown's code blocks, code spans and quotations, and JSON's strings, in text that arrives in pieces."""

import re

_MARK = re.compile(r"`+|~+|\n|[^`~\n]+")
_LANGUAGE = re.compile(r"[\w+#-]{0,20}\s*")
_SET_OFF = re.compile(r" {4}|\t")
_QUOTE = re.compile(r'\\.?|"', re.DOTALL)
_BEFORE_STRING = " \t\n{[(,:="  # any other quote closes something, or stands for inches
_KEPT = 80  # characters of a line, and of what follows an opening run


class CodeSpans:
    def __init__(self) -> None:
        self._opened_by = ""
        self._fenced = False
        self._behind = ""  # the text after the opening run
        self._run = ""  # the backticks or tildes at the end, which the next piece may extend
        self._run_leads = False  # only indentation is before them on their line
        self._line = ""
        self._any_text = False
        self._may_indent = False  # an indented line would be a code block
        self._in_string = False
        self._last = "\n"  # the character before the next piece; a backslash only if it escapes that piece

    def feed(self, text: str) -> None:
        for piece in _MARK.findall(text):
            if self._run.startswith(piece[0]):
                self._run += piece
                continue
            self._end_run(piece[0])
            if piece == "\n":
                self._end_line()
                continue
            if piece[0] in "`~":
                self._run = piece
                self._run_leads = not self._line.strip()
            self._follow_strings(piece)
            self._line = (self._line + piece[: 1 if self._run else _KEPT])[:_KEPT]
            self._behind = (self._behind + piece[: 1 if self._run else _KEPT])[:_KEPT]

    def inside(self) -> bool:
        """Whether a marker that comes next would be quoted."""
        self._end_run("<")
        return bool(self._opened_by or self._in_string or self._line.startswith("> ") or self._is_indented())

    @property
    def in_block(self) -> bool:
        return self._fenced

    def _follow_strings(self, piece: str) -> None:
        text = self._last + piece
        self._last = "_" if piece[-1] == "\\" else piece[-1]
        if self._opened_by or not ('"' in piece or piece[-1] == "\\"):
            return
        for found in _QUOTE.finditer(text, 0 if text[0] == "\\" else 1):
            if found[0] == '"':
                self._in_string = not self._in_string and text[found.start() - 1] in _BEFORE_STRING
            elif found.end() == len(text):
                self._last = "\\" if found[0] == "\\" else "_"

    def _is_indented(self) -> bool:
        return self._may_indent and bool(_SET_OFF.match(self._line))

    def _end_line(self) -> None:
        # Models also open a block at the end of a sentence. A span ends with its line, even if it is unclosed.
        self._fenced |= len(self._opened_by) >= 3 and bool(_LANGUAGE.fullmatch(self._behind))
        self._opened_by = self._opened_by if self._fenced else ""
        self._may_indent = self._is_indented() if self._line.strip() else self._any_text
        self._any_text |= bool(self._line.strip())
        self._line = ""
        self._in_string = False
        self._last = "\n"

    def _end_run(self, following: str) -> None:
        run = self._run
        self._run = ""
        if not run:
            return
        if not self._opened_by:
            self._fenced = len(run) >= 3 and self._run_leads
            self._behind = ""
            self._opened_by = run if self._fenced or (run[0] == "`" and (run, following) != ("`", " ")) else ""
        elif not self._fenced:
            self._opened_by = "" if run == self._opened_by else self._opened_by
        elif run.startswith(self._opened_by) and (following == "\n" or (self._run_leads and not following.isalnum())):
            self._opened_by = ""
            self._fenced = False
