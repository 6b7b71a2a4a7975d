"""Under a seeded mix of faults, every answer is exactly right or a visible error, and nothing is left behind."""

import asyncio
import contextlib
import os
import random
from collections import Counter

import openai
import pytest

from tests.support.backend import says, sse
from tests.support.offline import HI
from tests.support.proxy import eventually

REQUESTS = 600
FAULTS = ["none"] * 6 + ["reset before", "reset during", "no finish", "garbage", "500", "stale", "abort"]


def words(number):
    return [f" {number}.{at}" for at in range(8)]


@pytest.mark.parametrize("own", [{}, {"retries": 1, "max_concurrency": 8}], ids=["plain", "retries and a queue"])
async def test_chaos(start, backend, own):
    faults = random.Random(7).choices(FAULTS, k=REQUESTS)
    generating, leave = set(), [asyncio.Event() for _ in faults]

    async def misbehave(request):
        number = request.json["seed"]
        fault, events = faults[number], says(*words(number))
        if fault == "500":
            return await request.reply({"detail": "Broken"}, 500)
        if fault != "reset before":
            request.begin()
            await request.send(*events[:4])
        if fault == "abort":
            generating.add(number)
            leave[number].set()
            await request.closed.wait()
            return generating.remove(number)
        if fault.startswith("reset"):
            return request.writer.transport.abort()
        await request.write(
            {"no finish": b"", "garbage": b"data: {oops\n\n" + sse(*events[4:])}.get(fault, sse(*events[4:]))
        )
        request.end()
        return request.writer.close() if fault == "stale" else None

    async def gathered(client, number):
        answer = await client.chat.completions.create(model="m", messages=HI, seed=number, stream=number % 3 > 0)
        if number % 3 == 0:
            return answer.choices[0].message.content
        async with answer:
            return "".join([part.choices[0].delta.content or "" async for part in answer])

    async def ask(client, number):
        task = asyncio.create_task(gathered(client, number))
        if faults[number] == "abort":
            await leave[number].wait()
            task.cancel()
        with contextlib.suppress(openai.APIError, asyncio.CancelledError):
            return await task
        return None

    backend.script = misbehave
    proxy = await start(main=own)
    await eventually(lambda: proxy.server.app.gateway.backends["main"].models)
    assert not proxy.records()  # which also opens what SQLite keeps open for readers
    pool, descriptors, tasks = (
        proxy.server.app.gateway.backends["main"].pool,
        len(os.listdir("/dev/fd")),
        len(asyncio.all_tasks()),
    )
    numbers, answers = iter(range(REQUESTS)), {}
    async with openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="none", max_retries=0) as client:

        async def work():
            for number in numbers:
                answers[number] = await ask(client, number)

        await asyncio.gather(*(work() for _ in range(20)))

    whole = [fault in ("none", "stale") for fault in faults]
    assert [answers[number] for number in range(REQUESTS)] == [
        "".join(words(at)) if ok else None for at, ok in enumerate(whole)
    ]
    await eventually(
        lambda: not (generating or pool.replicas[0].outstanding or proxy.server.app.gateway.writer.backlog)
    )
    records = proxy.records()
    assert sorted(record.request["seed"] for record in records) == list(range(REQUESTS))
    outcomes = Counter(
        "ok" if ok else "cancelled" if fault == "abort" else "error" for fault, ok in zip(faults, whole, strict=True)
    )
    assert Counter(record.outcome for record in records) == outcomes
    pool.close()  # its idle connections, which would go by themselves in a few seconds
    await eventually(lambda: len(os.listdir("/dev/fd")) <= descriptors and len(asyncio.all_tasks()) <= tasks)
