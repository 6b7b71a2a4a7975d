import asyncio

from samestream.core.events import Ending
from samestream.exchange.answer import Answer, Provenance
from samestream.exchange.sharing import SharedAnswer
from samestream.exchange.sinks import Sink


async def test_a_caller_that_joins_as_the_answer_ends_is_not_the_live_one():
    late = []

    async def produce(sink):
        sink.expect(Provenance())
        late.append(asyncio.create_task(shared.follow(Sink(), joined=True)))
        return Answer(Ending(), Provenance())

    shared = SharedAnswer(produce, {}, "key")
    first = await shared.follow(Sink(), joined=False)
    assert (first.provenance.source, (await late[0]).provenance.source) == ("live", "journal")
