"""A stand-in for Xinference that plays recorded faults. The model's name chooses which."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from samestream.core import jsonio
from samestream.core.jsonio import Object


@dataclass(frozen=True)
class Fault:
    title: str
    origin: str
    path: str
    request: Object
    writes: list[str]


class Playback:
    def __init__(self) -> None:
        files = sorted(Path(__file__).with_name("faults").glob("*.json"))
        faults = (Fault(**jsonio.loads(file.read_bytes())) for file in files)
        self.faults = {fault.request["model"]: fault for fault in faults}
        self.gap = 0.0  # seconds between writes

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path == "/v1/models":
            return web.json_response({"data": [{"id": name, "owned_by": "xinference"} for name in self.faults]})
        fault = self.faults.get((await request.json()).get("model")) if request.path.endswith("completions") else None
        if not fault:
            return web.json_response({"detail": f"Model not found. The demo has: {', '.join(self.faults)}"}, status=404)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for write in fault.writes:
            await response.write(write.encode())
            await asyncio.sleep(self.gap)
        return response
