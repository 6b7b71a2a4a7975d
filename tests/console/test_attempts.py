"""Attempts, cache breaks, comparisons and pins, as a browser shows them."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.console.test_truthfulness import prompts, saying
from tests.exchange.attempts.test_attempts import other, two  # noqa: F401
from tests.exchange.attempts.test_resuming import replicas, start_with  # noqa: F401
from tests.exchange.attempts.test_turns import FORMAT, turns  # noqa: F401
from tests.support.backend import DONE, says, text
from tests.support.offline import tools
from tests.support.recoveries import OUT_OF_MEMORY, RECOVERIES
from tests.support.sessions import Agent, thinking_model


def chat(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": one} for at, one in enumerate(texts)]


async def test_each_attempt_is_shown_apart(turns, visit, page):  # noqa: F811
    proxy = await turns(OUT_OF_MEMORY, says("No ", "<b>JSON</b>"), says('{"n": 1}'))
    reply = await proxy.ask(response_format=FORMAT, max_tokens=50)
    await visit(f"/exchange/{reply.id}")
    failed, rejected, last = await page.locator(".attempt").all()
    for card, attempt in zip((failed, rejected, last), proxy.record(reply).attempts, strict=True):
        await expect(card).to_contain_text(attempt.replica)
    await expect(failed.locator(".callout")).to_contain_text("CUDA out of memory")
    await expect(rejected).to_contain_text("tried again")
    await expect(rejected.locator(".written .text")).to_have_text("No <b>JSON</b>")
    await expect(rejected.locator(".added")).to_have_count(0)
    await expect(last.locator(".added")).to_contain_text("max_tokens: 50 → 48")
    await expect(last.locator(".added .text")).to_contain_text(["No <b>JSON</b>", "That was not accepted"])


async def test_our_own_second_try_is_not_charged_to_the_backend(turns, visit, page):  # noqa: F811
    scripts, fields, _ = RECOVERIES["strict call"]
    reply = await (await turns(*scripts)).ask(**fields)
    await visit(f"/exchange/{reply.id}")
    await expect(page.locator("#repairs")).to_contain_text("ask_again")
    await expect(page.locator("main")).not_to_contain_text("fix_tool_finish")


async def test_a_fallback_is_marked_and_filtered_for(start, backend, other, visit, page):  # noqa: F811
    other.plays(text("Hi", "stop") | {"model": "small"}, DONE)
    proxy = await start(backends=two(backend, other, {"fallback": {"backend": "other"}}), rules=[{"backend": "main"}])
    await proxy.ask(messages=saying("usual"))
    backend.plays(*OUT_OF_MEMORY)
    await proxy.ask(messages=saying("rescued"))
    await visit("/")
    await expect(page.locator("tbody tr", has_text="fallback")).to_contain_text("→ small")
    await page.get_by_label("Flag or repair").select_option("fallback")
    await page.get_by_role("button", name="Filter").click()
    await expect(page.locator("td.wide")).to_have_text(["rescued"])


async def test_a_cache_break_names_a_numbered_message(proxy, backend, visit, page):
    thinking_model(backend)
    agent = Agent(proxy)
    await agent.step()
    await agent.step()
    agent.messages[3] = agent.messages[3] | {"content": "Edited"}
    await visit(f"/exchange/{(await agent.step()).id}")
    await expect(page.locator(".callout")).to_contain_text("message 3 changed")
    await expect(page.locator(".message", has_text="Edited").locator(".place:visible")).to_have_text("message 3")


@pytest.mark.parametrize(
    ("a", "b", "rows"),
    [
        ({"tools": tools(*"abcdefgh")}, {"tools": tools(*"aXbcdefgh")}, ["tools.X"]),
        ({"messages": chat(*"abcde")}, {"messages": chat(*"abcdXfg")}, ["messages[4]", "messages[5] to messages[6]"]),
        ({"messages": chat(*"abcde")}, {"messages": chat(*"abXYcde")}, ["messages[2] to messages[3]"]),
    ],
)
async def test_compare_aligns_messages_and_tools(proxy, backend, visit, page, a, b, rows):
    first = await proxy.ask(**a)
    backend.plays(*says("Another answer"))
    await visit(f"/diff?id={first.id}&id={(await proxy.ask(**b)).id}")
    await expect(page.locator(".findings th[scope=row]")).to_have_text(rows)
    await expect(page.locator(".callout")).to_contain_text(rows[0])


async def test_answers_from_pins_are_marked_and_add_up(start, visit, page):
    proxy = await start(mode="pin")
    replies = [await proxy.ask({"x-session-id": "s", "x-samestream-run": run}) for run in "abb"]
    await visit("/session?name=s")
    await expect(page.locator("tbody tr", has_text="from a pin").locator("[data-label=In]")).to_have_text(["3", "3"])
    await expect(page.locator(".facts")).to_contain_text("3 in, 2 out")
    await expect(page.locator(".facts")).to_contain_text("2 of the turns, with 6 tokens in and 4 out")
    await visit("/sessions")
    await expect(page.locator("[data-label=Turns]")).to_have_text("3 2 from pins")
    await visit(f"/diff?id={replies[0].id}&id={replies[1].id}")
    assert ["from a pin" in one for one in await page.locator(".side").all_inner_texts()] == [False, True]
    await expect(page.locator(".callout")).to_contain_text("B came from a pin")
    await visit("/diff?of=runs&id=a&id=b")
    await expect(page.locator("#pinned")).to_contain_text("In 1 of them")


async def test_no_page_scrolls_sideways_on_a_phone(turns, visit, page):  # noqa: F811
    word = "w" * 150
    proxy = await turns([{"error": {"message": word, "code": 503}}], says(word), says('{"n": 1}'), says("Other"))
    headers = {"x-session-id": word, "x-samestream-run": word}
    a = await proxy.ask(headers, model=word, messages=saying(word), response_format=FORMAT)
    b = await proxy.ask(headers, tools=tools(word))
    await page.set_viewport_size({"width": 400, "height": 800})
    pages = ["/", "/sessions", f"/session?name={word}", f"/exchange/{a.id}", f"/exchange/{b.id}", "/shadow"]
    for path in (*pages, f"/diff?id={a.id}&id={b.id}", f"/diff?of=runs&id={word}&id={word}"):
        await visit(path)
        too_wide = "all => all.filter(one => one.scrollWidth > one.clientWidth).map(one => one.className)"
        assert await page.locator("html, .scroll").evaluate_all(too_wide) == [], path


async def test_back_keeps_the_place_while_traffic_arrives(proxy, visit, page):
    for number in range(45):
        await proxy.ask(messages=saying(f"Old {number}."))
    await visit("/")
    link = page.get_by_role("link", name="Old 10.")
    await link.scroll_into_view_if_needed()
    before = (await link.bounding_box())["y"]
    await link.click()
    await asyncio.gather(*(proxy.ask(messages=saying("New")) for _ in range(70)))
    await page.go_back()
    await expect(page.locator("td.wide")).to_have_count(115)
    await expect(link).to_be_focused()
    assert (await link.bounding_box())["y"] == pytest.approx(before, abs=2) and "top=" not in page.url


async def test_the_search_finds_ids_and_respects_the_filters(proxy, backend, visit, page):
    await proxy.ask(messages=saying("plain"))
    thinking_model(backend)
    reply = await proxy.ask(messages=saying("calls"), tools=tools("look"))
    for typed in (reply.id[:7], reply.id[:12], reply.json["id"], reply.answer.ids[0]):
        for filters, found in (("", ["calls"]), ("&outcome=error", []), ("&model=other", []), ("&key=other", [])):
            await visit(f"/?text={typed}{filters}")
            assert await prompts(page) == found


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ("upto=x", "upto must be a whole number"),
        ("after=" + "9" * 30, "after must be a whole number"),
        ("outcome=fine", "no outcome fine"),
        ("tag=nope", "no tag nope"),
        ("since=soon", "neither an age"),
    ],
)
async def test_a_bad_value_gets_a_plain_message(visit, page, query, problem):
    await visit(f"/?{query}")
    await expect(page.locator("[role=alert]:visible")).to_contain_text(problem)


async def test_a_database_that_is_down_gets_a_plain_message(start, spawn, postgres, page):
    proxy = await start(journal={"url": postgres.new_database()})
    reply = await proxy.ask()
    address = (await spawn("console", "--port", "0", "--journal", proxy.journal, ready=r"Open (\S+)\n")).url
    await page.goto(address)
    postgres.stop()
    try:
        for path in ("/", "/sessions", f"/exchange/{reply.id}", f"/diff?id={reply.id}&id={reply.id}"):
            assert (await page.goto(address.partition("/?")[0] + path)).status == 503
            await expect(page.get_by_role("alert")).to_contain_text("Check that its database is running")
    finally:
        postgres.start()
    assert (await page.reload()).status == 200
    page.trouble.clear()  # the browser logs each 503
