import pytest


@pytest.fixture
async def console(proxy, spawn):
    opened = await spawn("console", "--port", "0", "--journal", proxy.journal, ready=r"Open (\S+)\n")
    opened.address, opened.url = opened.url, opened.url.partition("/?")[0]
    return opened


@pytest.fixture
async def visit(console, page):
    await page.goto(console.address)
    return lambda path: page.goto(console.url + path)
