import os

import pytest

from tests.support.postgres import find_pgbouncer


@pytest.fixture
def journal(postgres):
    if not find_pgbouncer():
        assert not os.environ.get("CI"), "CI has to install PgBouncer"
        pytest.skip("pgbouncer is not installed")
    with postgres.pooled(postgres.new_database()) as url:
        yield url


async def test_records_and_pins_need_no_session(start, fickle):
    first, second = await start(mode="pin"), await start(mode="pin")
    replies = [await proxy.ask(seed=seed) for seed in range(10) for proxy in (first, second)]
    assert [reply.headers["x-samestream-source"] for reply in replies] == ["live", "journal"] * 10
    assert {record.id for record in first.records()} == {reply.id for reply in replies}
