"""Gives each tool call one index, one id and one whole name, whatever the backend put on its pieces.

No single field reliably identifies a piece's call, so the state of the arguments is also used.
"""

import contextlib
import re
import secrets
import string

from samestream.core import jsonio
from samestream.core.errors import bad_answer
from samestream.core.events import Call, merged
from samestream.core.repair import Repair
from samestream.repairs.json.scanner import JsonScanner
from samestream.repairs.json.schemas import tool_named
from samestream.repairs.rules import TextRules
from samestream.repairs.stage import Bypass, Progress, Stage

_MARKERS = re.compile(r"<[^<>]*>|\[[A-Z_/]+\]|:\d+$|\s+")
_CHANNEL = re.compile(r"(?:commentary|analysis)?(?:json)?$")


class _Tracked:
    def __init__(self, first: Call) -> None:
        self.first = first  # as the backend labelled it
        self.name = ""
        self.index: int | None = None  # the index that the client sees, set when the first piece is sent
        self.parts: list[str] = []
        self.sent = 0
        self.scanner = JsonScanner()
        self.extra: jsonio.Object | None = None
        self.again: _Tracked | None = None  # a second object: resent arguments, or another call
        self.churns = False  # the backend gives each piece a new id
        self.reopened = False  # its name came again after its arguments were complete
        self.placeholder = False  # it holds only `{}`, which some servers send before the real arguments

    def add(self, arguments: str) -> None:
        if arguments:
            self.placeholder = arguments == "{}" and not self.parts and not self.first.whole
            self.parts.append(arguments)
            self.scanner.feed(arguments)

    def value(self) -> object:
        try:
            return jsonio.loads("".join(self.parts).encode())
        except ValueError:
            return "".join(self.parts)


class CallIdentity(Stage):
    def __init__(self, after: Stage, progress: Progress, rules: TextRules) -> None:
        super().__init__(after, progress)
        self._rules = rules
        self._calls: list[_Tracked] = []
        self._by_label: dict[tuple[int | None, str | None], _Tracked] = {}
        self._ids: set[str] = set()
        self._ambiguous: tuple[Call, _Tracked] | None = None

    def allows(self, bypass: Bypass) -> bool:
        if not (piece := bypass.call):
            return True
        call = self._by_label.get((piece.index, None))
        if not call or call.index is None or call.first.whole or piece.id not in (None, call.first.id):
            return False
        bypass.call = Call(call.index, legacy=self._is_legacy(call))
        labelled = all(self._by_label.get(label) is call for label in ((piece.index, piece.id), (None, piece.id)))
        in_mid_arguments = bool(call.parts) and call.sent == len(call.parts) and not call.scanner.complete
        # Only a closing bracket can complete the arguments, after which a piece may belong to another call.
        return labelled and in_mid_arguments and not (self._ambiguous or call.again) and bypass.unless(r"[}\]]")

    def in_mid_call(self) -> bool:
        self._resolve_ambiguity(ids_change=False)
        return any(map(self._lacks_arguments, self._calls))

    def _lacks_arguments(self, call: _Tracked) -> bool:
        if call.scanner.last or call.first.whole:
            return call.scanner.unfinished
        schema = self._rules.tools.get(call.name)
        return isinstance(schema, dict) and bool(schema.get("required"))

    def _is_legacy(self, call: _Tracked) -> bool:
        return call.first.legacy and not self._rules.tools

    def call(self, piece: Call) -> None:
        if piece.name and self._rules.tools and piece.name not in self._rules.tools:
            piece.name = self._without_markers(piece.name)
        if self._ambiguous:
            self._resolve_ambiguity(
                ids_change=bool(piece.id)
                and (None, piece.id) not in self._by_label
                and piece.id != self._ambiguous[0].id
            )
        if not piece.whole and (call := self._may_continue(piece)):
            self._ambiguous = piece, call
        else:
            self._take(piece, None if piece.whole else self._owner(piece))

    def _without_markers(self, name: str) -> str | None:
        """Strips markers from a name if that leaves an offered tool. None if the name consists only of markers."""
        words = [word.removeprefix("functions.") for word in _MARKERS.split(name) if word]
        if self._rules.pack.channels:
            words = [word if word in self._rules.tools else _CHANNEL.sub("", word) for word in words]
        offered = {word for word in words if word in self._rules.tools}
        if len(offered) == 1 or (name.startswith("<") and not any(words) and self._calls):
            self.repaired(Repair.fix_call_name)
            return offered.pop() if offered else None
        return name

    def _may_continue(self, piece: Call) -> _Tracked | None:
        """The open call, if this piece could be its nested object under a new id, or a new call at the same index."""
        call = self._by_label.get((piece.index, None))
        if not call or call.churns or not piece.id or (None, piece.id) in self._by_label or piece.name != call.name:
            return None
        return call if call.parts and call.scanner.takes_object and piece.arguments.lstrip().startswith("{") else None

    def _resolve_ambiguity(self, ids_change: bool) -> None:
        """The next piece resolves the ambiguity, because a backend that changes ids does so on every piece."""
        if self._ambiguous:
            (piece, call) = self._ambiguous
            self._ambiguous = None
            self._take(piece, call if ids_change else None)

    def _take(self, piece: Call, call: _Tracked | None) -> None:
        if call is None:
            call = self._begin(piece)
        elif piece.id and call.first.id:
            call.churns |= piece.id != call.first.id
            self.repaired(Repair.fix_call_id)
        call.first.id = call.first.id or piece.id
        if not piece.whole:
            for label in ((piece.index, piece.id), (piece.index, None), (None, piece.id)):
                self._by_label[label] = call
        elif piece.index is not None:
            self._by_label.setdefault((piece.index, None), call)
        if piece.name:
            call.reopened = call.scanner.complete
            self._name(call, piece.name)
        call.extra = merged(call.extra, piece.extra)
        call = self._add_arguments(call, piece)
        # The name may be incomplete until the arguments begin.
        if call.name and (call.parts or piece.whole or self._is_whole_name(call.name)):
            self._send(call)
        if not piece.whole and call.index is not None and piece.index != call.index:
            self.repaired(Repair.fix_call_index)

    def close(self, complete: bool) -> None:
        self._resolve_ambiguity(ids_change=False)
        for call in self._calls:
            self._settle_second_object(call)
            if not (call.name or call.scanner.last):
                self.repaired(Repair.drop_empty_delta)
                continue
            call.placeholder = False
            if not call.name:
                self._guess_name(call)
            cut_short = not complete or (self.progress.finish == "length" and call is self._calls[-1])
            if not call.scanner.last and not cut_short:
                call.add("{}")
                call.placeholder = False
                self.repaired(Repair.fill_arguments)
            if call.name:
                self._send(call)
            elif call.parts:
                self.emit("".join(call.parts))
                self.progress.error = bad_answer("the backend sent a tool call without a name")
        self.after.close(complete)

    def _owner(self, piece: Call) -> _Tracked | None:
        """The call that a piece continues, or None if it starts one."""
        if not self._calls:
            return None
        labels = ((piece.index, piece.id), (None, piece.id), (piece.index, None))
        known = (self._by_label.get(label) for label in labels if label != (None, None))
        call = next(filter(None, known), self._calls[-1])
        if call.first.whole:  # only a nameless piece with the same index and id can continue a whole call
            same = piece.index is not None and piece.index == call.first.index and piece.id in (None, call.first.id)
            return call if same and not piece.name else None
        new_id = bool(piece.id and call.first.id and self._by_label.get((None, piece.id)) is not call)
        new_index = None not in (piece.index, call.first.index) and (
            self._by_label.get((piece.index, None)) is not call and piece.index != call.first.index
        )
        start = piece.arguments.lstrip()[:1]
        if piece.name and call.name and piece.name != call.name:
            return call if not (new_index or call.parts) and self._longer_name(call, piece.name) else None
        if not (new_id or new_index) or (call.churns and not new_index and (not start or not call.scanner.complete)):
            return call
        if piece.name:
            if (new_id and new_index) or call.scanner.complete:
                return None
            goes_on = start not in ("", "{") or (piece.arguments and (call.scanner.in_string or not start))
            return call if goes_on or not call.name or (start and not call.parts and not new_index) else None
        if start == "{" and not (new_id and new_index):
            return call if call.scanner.takes_object or (call.scanner.complete and self._resends(call, piece)) else None
        return None if (new_id and new_index and start in ("", "{")) or (call.scanner.complete and not start) else call

    @staticmethod
    def _resends(call: _Tracked, piece: Call) -> bool:
        return call.placeholder or piece.arguments == "".join(call.parts)

    def _begin(self, first: Call) -> _Tracked:
        # Calls reach the client in the order in which they began.
        if self._calls and (last := self._calls[-1]).name and last.index is None:
            self._send(last)
        self._calls.append(_Tracked(first))
        return self._calls[-1]

    def _is_whole_name(self, name: str) -> bool:
        tools = self._rules.tools
        return name in tools and not any(other.startswith(name) and other != name for other in tools)

    def _longer_name(self, call: _Tracked, more: str) -> str | None:
        """The extended name, if `more` is the next part of the name or a longer version of it."""
        tools = self._rules.tools
        if call.index is not None or (call.name in tools and more in tools):
            return None
        grown = more if more.startswith(call.name) else call.name + more
        neither_known = call.name not in tools and more not in tools
        return grown if neither_known or any(name.startswith(grown) for name in tools) else None

    def _name(self, call: _Tracked, name: str) -> None:
        if call.name or call.parts:
            self.repaired(Repair.fix_call_name)
        if name != call.name:
            call.name = (self._longer_name(call, name) or name) if call.name else name

    def _guess_name(self, call: _Tracked) -> None:
        # Some servers spell the name inside the arguments.
        with contextlib.suppress(KeyError, TypeError, AttributeError):
            function = call.value()["function"]  # type: ignore[index]
            call.name = str(function.pop("_name"))
            call.parts = [jsonio.dumps(function).decode()]
        if not call.name and call.parts and len(self._rules.tools) == 1:
            call.name = next(iter(self._rules.tools))
        self.repaired(Repair.fix_call_name)

    def _add_arguments(self, call: _Tracked, piece: Call) -> _Tracked:
        """Returns the call that the piece turned out to belong to."""
        restarts = call.scanner.complete and piece.arguments.lstrip().startswith("{")
        if restarts and call.placeholder and not call.reopened and self._rules.settings.repairs.drop_resent_arguments:
            call.parts = []
            call.scanner = JsonScanner()
            self.repaired(Repair.drop_resent_arguments)
        elif call.again or restarts:
            call.again = call.again or _Tracked(piece)
            call.again.add(piece.arguments)
            return self._settle_second_object(call) if call.again.scanner.complete else call
        call.add(piece.arguments)
        return call

    def _settle_second_object(self, call: _Tracked) -> _Tracked:
        again = call.again
        call.again = None
        if not again:
            return call
        text = "".join(again.parts)
        empty = text.strip() == "{}" and not call.reopened
        resent = (
            empty
            or jsonio.canonical(text) == jsonio.canonical("".join(call.parts))
            or "".join(call.parts).startswith(text)
        )
        if resent and self._rules.settings.repairs.drop_resent_arguments:
            self.repaired(Repair.drop_resent_arguments)
            return call
        if call.reopened and not resent:  # a second call with the first call's index and id
            name = call.name
            call = self._by_label[again.first.index, again.first.id] = self._begin(again.first)
            self._by_label[again.first.index, None] = self._by_label[None, again.first.id] = call
            call.name = name
        call.add(text)
        return call

    def _send(self, call: _Tracked) -> None:
        unsent = [] if call.placeholder else call.parts[call.sent :]
        piece = Call(call.index, arguments="".join(unsent), legacy=self._is_legacy(call))
        piece.extra = call.extra
        call.extra = None
        call.sent += len(unsent)
        if call.index is None:
            piece.index = call.index = len(self._ids)
            piece.id = self._unique_id(call.first, piece.legacy)
            piece.name = tool_named(call.name, self._rules.tools) or call.name
            if piece.name != call.name:
                self.repaired(Repair.fix_name_case)
            piece.lifted = call.first.lifted
        elif not (piece.arguments or piece.extra):
            return
        self.after.call(piece)

    def _unique_id(self, first: Call, legacy: bool) -> str:
        chosen = first.id
        if not chosen or chosen in self._ids:
            if self._rules.pack.short_call_ids:
                chosen = "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))
            else:
                chosen = f"call_{secrets.token_hex(12)}"
            if not (first.lifted or legacy):
                self.repaired(Repair.fix_call_id)
        self._ids.add(chosen)
        return chosen
