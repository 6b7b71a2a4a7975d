import asyncio
import json
import logging
from types import SimpleNamespace

from samestream.core import log


async def test_lines_are_written_together_in_pieces_that_a_pipe_keeps_whole(monkeypatch):
    writes = []
    monkeypatch.setattr("sys.stderr", SimpleNamespace(write=writes.append))
    handler = log._Stderr()
    for number in range(20):
        handler.add(logging.INFO, "exchange", {"model": "潮" * 200, "number": number})
    handler.handle(logging.makeLogRecord({"msg": "%d", "args": ("no number",)}))
    await asyncio.sleep(0)
    assert [json.loads(line)["number"] for line in "".join(writes).splitlines()] == list(range(20))
    assert len(writes) < 10 and max(len(one.encode()) for one in writes) <= 4096
