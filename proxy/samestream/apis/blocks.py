"""The encoder for protocols whose answer is a sequence of blocks, with only one block open at a time."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Literal

from samestream.apis.base import Encoder
from samestream.core.events import Call, Delta, TokenKind
from samestream.core.jsonio import MARK, Object
from samestream.repairs.json.scanner import JsonScanner

BlockKind = Literal["reasoning", "text", "refusal", "call"]
_NO_CALL = Call()


@dataclass(slots=True)
class Block:
    kind: BlockKind
    position: int
    call: Call  # the call's first piece, with the id and the name
    parts: list[str] = field(default_factory=list)
    logprobs: list[Object] = field(default_factory=list)
    unsent: list[str] = field(default_factory=list)
    _scanner: JsonScanner = field(default_factory=JsonScanner)
    _scanned: int = 0

    def add(self, text: str) -> None:
        self.parts.append(text)
        self.unsent.append(text)

    @property
    def complete(self) -> bool:
        """False for a call whose arguments are not whole JSON yet."""
        if self.kind != "call":
            return True
        self._scanner.feed("".join(self.parts[self._scanned :]))
        self._scanned = len(self.parts)
        return self._scanner.complete

    @property
    def text(self) -> str:
        return "".join(self.parts)


class Blocks:
    """The blocks of an answer's first choice. These protocols support only one choice."""

    def __init__(self, deltas: list[Delta] | None = None) -> None:
        self.all: list[Block] = []
        self.calls: dict[int | None, Block] = {}
        self._logprobs: list[Object] = []  # of text that is still held back
        self.add(deltas or [])

    def add(self, deltas: list[Delta]) -> None:
        for delta in deltas:
            if delta.index:
                continue
            if delta.logprobs and type(tokens := delta.logprobs.get("content")) is list:
                self._logprobs += tokens
            if delta.reasoning:
                self._last("reasoning").add(delta.reasoning)
            if delta.content:
                block = self._last("text")
                block.add(delta.content)
                block.logprobs += self._logprobs
                self._logprobs.clear()
            if delta.in_delta and (refusal := delta.in_delta.get("refusal")):
                self._last("refusal").add(str(refusal))
            for piece in delta.calls or ():
                if piece.index not in self.calls:
                    self.calls[piece.index] = self._new("call", piece)
                self.calls[piece.index].add(piece.arguments)

    def at_least_one(self) -> list[Block]:
        """Clients assume that a first block exists, so an empty answer gets an empty text block."""
        return self.all or [self._last("text")]

    def _last(self, kind: BlockKind) -> Block:
        return self.all[-1] if self.all and self.all[-1].kind == kind else self._new(kind, _NO_CALL)

    def _new(self, kind: BlockKind, call: Call) -> Block:
        self.all.append(Block(kind, len(self.all), call))
        return self.all[-1]


class BlockEncoder(Encoder):
    """Backends interleave calls, so later blocks are buffered until the open call's arguments are complete."""

    _counts_tokens = True

    def _prepare(self) -> None:
        self._blocks = Blocks()
        self._started = False
        self._current = 0
        self._opened = False  # whether the current block's opening event has been written

    @abstractmethod
    def _start(self) -> bytes: ...

    @abstractmethod
    def _open(self, block: Block) -> bytes: ...

    @abstractmethod
    def _grow(self, block: Block, text: str) -> bytes: ...

    @abstractmethod
    def _close(self, block: Block, whole: bool) -> bytes: ...

    def _delta(self, delta: Delta) -> bytes:
        count = len(self._blocks.all)
        self._blocks.add([delta])
        if len(self._blocks.all) != count or delta.logprobs:
            self._kind = None
        return self._advance(ended=False)

    def _marked_event(self, kind: TokenKind) -> bytes:
        blocks = self._blocks.all
        calls = kind.model.calls
        if kind.model.index or self._current != len(blocks) - 1:
            return b""
        if calls and self._blocks.calls[calls[0].index] is not blocks[-1]:
            return b""
        return self._grow(blocks[-1], MARK)

    def _count_token(self, text: str) -> None:
        self._blocks.all[-1].parts.append(text)

    def _advance(self, ended: bool) -> bytes:
        """Returns every event that can be written now. The last block stays open."""
        events = [] if self._started else [self._start()]
        self._started = True
        blocks = self._blocks.all
        while self._current < len(blocks):
            block = blocks[self._current]
            if not self._opened:
                self._opened = True
                events.append(self._open(block))
            if text := "".join(block.unsent):
                events.append(self._grow(block, text))
            block.unsent.clear()
            if block is blocks[-1] or not (block.complete or ended):
                break
            events.append(self._close(block, block.complete))
            self._current = self._current + 1
            self._opened = False
        return b"".join(events)

    def _close_all(self, whole: bool) -> bytes:
        last = self._blocks.at_least_one()[-1]
        return self._advance(ended=True) + self._close(last, whole)
