"""Mends a call's arguments while they stream, and gives them the types that the tool's schema asks for."""

from samestream.core.events import Call
from samestream.repairs.json.mender import JsonMender
from samestream.repairs.json.schemas import Schema
from samestream.repairs.rules import TextRules
from samestream.repairs.stage import Bypass, Progress, Stage


class MendArguments(Stage):
    """This stage runs after `CallIdentity`, so a call's first piece has its name."""

    def __init__(self, after: Stage, progress: Progress, rules: TextRules) -> None:
        super().__init__(after, progress)
        self._tools = rules.tools if rules.settings.repairs.type_arguments else {}
        self._mends = rules.settings.repairs.mend_json
        self._calls: dict[int | None, JsonMender] = {}

    def allows(self, bypass: Bypass) -> bool:
        if not bypass.call:
            return True
        return self._calls[bypass.call.index].in_plain_string and bypass.unless(r'["\\\x00-\x1f]')

    def call(self, piece: Call) -> None:
        if piece.index not in self._calls:
            self._calls[piece.index] = JsonMender(Schema(self._tools.get(piece.name or "")), mends=self._mends)
        mender = self._calls[piece.index]
        piece.arguments = mender.feed(piece.arguments) + "".join(mender.unread)
        if mender.unread:
            mender.unread = [""]
        self.progress.notes.repairs |= mender.repairs
        if piece.arguments or piece.name or piece.extra:
            self.after.call(piece)

    def close(self, complete: bool) -> None:
        for index, mender in self._calls.items():
            if held := mender.release():
                self.after.call(Call(index, arguments=held))
        self.after.close(complete)
