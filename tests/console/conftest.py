import pytest


@pytest.fixture
async def console(proxy, spawn):
    opened = await spawn("console", "--port", "0", "--journal", proxy.journal, ready=r"Open (\S+)\n")
    opened.address, opened.url = opened.url, opened.url.partition("/?")[0]
    return opened
