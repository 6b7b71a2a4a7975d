"""Makes the requests that a dialect's script asks for."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from samestream.core.errors import ApiError
from samestream.dialects.script import Result, Script, ScriptRequest


async def run_script(script: Script[Result], send: Callable[[ScriptRequest], Awaitable[bytes]]) -> Result:
    try:
        step = next(script)
        while True:
            try:
                body = await (_to_the_end(send(step), script) if step.starts_work else send(step))
            except ApiError as error:
                step = script.throw(error)
            else:
                step = script.send(body)
    except StopIteration as end:
        result: Result = end.value
        return result


async def _to_the_end(sending: Awaitable[bytes], script: Script[Any]) -> bytes:
    """Awaits the response even after cancellation, because the script needs the response to stop the server's work."""
    task = asyncio.ensure_future(sending)  # needs no `Tasks` owner: this function awaits or cancels the task
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        with contextlib.suppress(ApiError, StopIteration, TimeoutError):
            script.send(await asyncio.wait_for(task, 5))
        raise
