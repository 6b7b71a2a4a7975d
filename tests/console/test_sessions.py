from playwright.async_api import expect

from tests.support.protocols import messages
from tests.support.sessions import Agent, thinking_model


async def test_the_broken_turn_of_two_interleaved_sessions_is_two_clicks_away(proxy, backend, console, page):
    thinking_model(backend, broken=14)
    agents = [Agent(proxy), Agent(proxy)]
    replies = [await agent.step() for _ in range(12) for agent in agents]
    await page.goto(console.address)
    await page.goto(f"{console.url}/sessions")
    assert await page.locator("[data-label=Turns]").all_inner_texts() == ["12", "12"]
    await page.locator("tr.wrong a").click()
    await expect(page.locator("tbody tr")).to_have_count(12)
    await page.locator("tr.wrong a").click()
    await expect(page.locator("h1")).to_contain_text(replies[13].id[:12])

    await expect(page.locator("article:visible h3")).to_have_text(
        ['result of look({"city": "北京"})', "assistant · tool_calls"]
    )
    await page.locator("#history > summary").click()
    await expect(page.locator("#history article")).to_have_count(13)
    await page.get_by_text("Next turn").click()
    await expect(page.locator("h1")).to_contain_text(replies[15].id[:12])


async def test_parallel_results_name_their_calls_and_their_errors(proxy, console, page):
    uses = [{"type": "tool_use", "id": name, "name": "read", "input": {"file": name}} for name in "ab"]
    results = [{"type": "tool_result", "tool_use_id": name, "content": "x", "is_error": name == "b"} for name in "ba"]
    turns = [("user", "Go"), ("assistant", uses), ("user", results)]
    reply = await messages(proxy, messages=[{"role": role, "content": content} for role, content in turns])
    await page.goto(console.address)
    await page.goto(f"{console.url}/exchange/{reply.id}")
    headings = await page.locator("article:visible h3").all_text_contents()
    assert headings[:2] == ['result of read({"file": "b"}) error', 'result of read({"file": "a"})']
