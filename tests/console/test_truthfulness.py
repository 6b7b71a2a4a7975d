"""The console never shows what did not happen, and can be read on a phone."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from samestream.core.repair import MEANINGS
from tests.support.backend import says, text
from tests.support.offline import tools
from tests.support.pictures import picture, saved, showing
from tests.support.protocols import call, ending, messages, named_events, responses
from tests.support.proxy import command_beside, eventually

WRITTEN = '<tool_call>{"name": "f", "arguments": {}}</tool_call>'


def saying(content):
    return [{"role": "user", "content": content}]


def to_client(page):
    return page.locator("[data-label='To the client'] div").all_inner_texts()


def prompts(page):
    return page.locator("td.wide").all_inner_texts()


@pytest.mark.parametrize("ask", [messages, responses])
async def test_the_events_are_those_of_the_clients_protocol(start, visit, page, ask):
    proxy = await start(mode="pin")
    for source in ("live", "journal"):
        reply = await ask(proxy, stream=True)
        await visit(f"/exchange/{reply.id}")
        shown = [event.split()[0] for event in await to_client(page) if event != "[DONE]"]
        assert (shown, reply.headers["x-samestream-source"]) == (
            [one["type"] for one in named_events(reply.data)],
            source,
        )


async def test_a_client_that_did_not_stream_is_shown_no_events(proxy, visit, page):
    reply = await messages(proxy)
    await visit(f"/exchange/{reply.id}")
    assert await to_client(page) == [] and reply.json["id"] in await page.content()


async def test_a_lifted_call_has_the_id_that_the_client_got(proxy, backend, visit, page):
    backend.plays(*says(WRITTEN[:20], WRITTEN[20:]))
    reply = await proxy.ask(tools=tools("f"), stream=True)
    await visit(f"/exchange/{reply.id}")
    assert set(re.findall(r"call_[0-9a-f]{24}", await page.content())) == set(reply.answer.ids)
    assert reply.answer.ids[0] in "".join(await to_client(page))
    await expect(page.locator("#repairs")).to_contain_text(MEANINGS["lift_tool_calls"])


async def test_rules_that_the_console_does_not_know_change_nothing_shown(start, backend, visit, page, tmp_path):
    (tmp_path / "own.yaml").write_text("{pack: own, match: m, end_tokens: <bye>}")
    backend.plays(*says("Hi", "<bye>"))
    reply = await (await start(packs="own.yaml")).ask(stream=True)
    await visit(f"/exchange/{reply.id}")
    assert "<bye>" not in (sent := "".join(await to_client(page))) and '"Hi"' in sent


async def test_a_text_beside_a_tool_call(proxy, backend, visit, page):
    first = await proxy.ask(tools=tools("f"))
    backend.plays(call(0, "f", "{}"), *ending("tool_calls"))
    second = await proxy.ask(tools=tools("f"))
    await visit(f"/diff?id={first.id}&id={second.id}")
    assert await page.locator(".side .text").all_inner_texts() == ["Hello", "f({})"]
    assert "A  ┃Hello" in (await command_beside("diff", first.id, second.id, "--journal", proxy.journal)).stdout


async def test_the_live_list_counts_what_it_leaves_out(proxy, visit, page):
    await page.get_by_label("Live").uncheck()
    await asyncio.gather(*(proxy.ask() for _ in range(230)))
    await page.get_by_label("Live").check()
    await expect(page.locator(".gap")).to_have_text("30 more arrived here. Show them.")
    assert len(await prompts(page)) == 200
    await page.get_by_text("Show them").click()
    await expect(page.locator("td.wide")).to_have_count(30)


async def test_a_console_that_has_stopped_does_not_look_live(console, visit, page):
    await expect(page.locator("#stale")).to_be_hidden()
    console.process.kill()
    await expect(page.locator("#stale")).to_contain_text("no longer live")
    await expect(page.locator("#stale")).to_be_visible()
    await page.close()
    page.trouble[:] = [one for one in page.trouble if "Failed to load resource" not in str(one)]


async def test_going_back_keeps_form_rows_and_ticks_together(proxy, visit, page):
    ticked = await proxy.ask(messages=saying("apple"))
    await proxy.ask(messages=saying("pear"))
    await visit("/")
    await page.locator(f"[value='{ticked.id}']").check()
    await page.get_by_label("Search").fill("pear")
    await page.keyboard.press("Enter")
    await page.wait_for_url("**text=pear**")
    await proxy.ask(messages=saying("plum"))
    await page.go_back()
    await expect(page.locator("td.wide")).to_have_text(["plum", "pear", "apple"])
    await expect(page.get_by_label("Search")).to_have_value("")
    await expect(page.locator("tbody :checked")).to_have_value(ticked.id)


async def test_the_search_finds_what_was_written(proxy, visit, page):
    for content in (saying("my assistant"), saying("data: 1, 2"), showing(saved(picture((64, 64)), "png"))):
        await proxy.ask(messages=content)
    await responses(proxy)
    for word, found in (
        ("assistant", ["my assistant"]),
        ("data: 1", ["data: 1, 2"]),
        ("user", []),
        ("stop", []),
        ("iVBOR", []),
    ):
        await visit(f"/?text={word}")
        assert await prompts(page) == found


async def test_runs_that_repeat_a_prompt_use_each_exchange_once(proxy, visit, page):
    for run in "abb":
        await proxy.ask({"x-samestream-run": run})
    await visit("/diff?of=runs&id=a&id=b")
    await expect(page.get_by_role("heading", level=2)).to_have_text(["1 pairs", "Only in B"])


async def test_long_names_can_be_read_at_400_pixels(proxy, visit, page):
    await proxy.ask({"x-samestream-run": (run := "nightly-" * 12)}, model=(model := "organization/Model-" * 6))
    for width in (1400, 400):
        await page.set_viewport_size({"width": width, "height": 800})
        await visit("/")
        await expect(page.locator("td.name")).to_have_text([f"{model} → m", "main", run])
        boxes = [await cell.bounding_box() for cell in await page.locator("td.name > *, td.wide").all()]
        assert all(box["x"] + box["width"] <= width for box in boxes)
        assert await page.locator(".scroll").evaluate("card => card.scrollWidth <= card.clientWidth")


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ("of=exchanges&id=nope&id=x", "has the id nope"),
        ("of=runs&id=nope&id=x", "the run nope"),
        ("of=runs&id=nope", "gave 1"),
    ],
)
async def test_a_wrong_id_keeps_the_form(visit, page, query, problem):
    await visit(f"/diff?{query}")
    await expect(page.get_by_role("alert")).to_contain_text(problem)
    await expect(page.get_by_label("A", exact=True)).to_have_value("nope")


async def test_a_report_shows_first_where_long_answers_part(proxy, backend, page, tmp_path):
    start, prompt = "".join(f"Line {number}.\n" for number in range(300)), "A long question. " * 20
    backend.plays(*says(start, "old"))
    await proxy.ask(messages=saying(prompt))
    backend.plays(*says(start, "new"))
    await command_beside("replay", "--upstream", backend.url, "--journal", proxy.journal, "--html", tmp_path / "r.html")
    await page.set_viewport_size({"width": 1400, "height": 1200})
    await page.goto((tmp_path / "r.html").as_uri())
    await expect(page.locator("mark").first).to_be_in_viewport()
    await expect(page.locator(".prompt .text")).to_have_text(prompt)


async def test_fitting_attempts_the_key_and_shadow_copies(start, backend, new_backend, visit, page):
    (shadow := await new_backend()).plays(*says("Help"))
    backend.script = lambda request: request.stream(*says("Hel", "lo") if backend.posts[1:] else [text("Hel")])
    backends = {"main": {"url": backend.url, "dialect": "transformers", "retries": 1}, "next": {"url": shadow.url}}
    proxy = await start(backends=backends, auth={"keys": {"batch": "k"}}, rules=[{"shadow": {"backend": "next"}}])
    reply = await proxy.ask({"x-api-key": "k"}, stream=True, n=2)
    await visit(f"/exchange/{reply.id}")
    await expect(page.locator("#fitted")).to_contain_text(MEANINGS["split_choices"])
    await expect(page.locator(".attempt")).to_contain_text(["failed with incomplete_answer", "repeated the request"])
    await expect(page.locator(".facts").first).to_contain_text("batch")
    await eventually(lambda: proxy.records()[-1].replay_of)
    await page.get_by_role("link", name="Shadow").click()
    await expect(page.locator(".facts")).to_contain_text("0 of 1")
    await page.get_by_role("link", name="Details").click()
    await expect(page.locator("h1")).to_contain_text("Compare")
    assert reply.id in page.url


async def test_text_that_was_held_back_from_a_client_who_left(proxy, backend, visit, page):
    backend.script = None
    opening, request = asyncio.ensure_future(proxy.open(stream=True, stop="STOP")), await backend.next()
    request.begin()
    await request.send(text("Hello STO"))
    (response := await opening).close()
    await eventually(lambda: any(one.sampling for one in proxy.records()))
    await visit(f"/exchange/{response.headers['x-samestream-id']}")
    assert "Hello" in (shown := "".join(await to_client(page))) and "STO" not in shown


async def test_deleting_the_newest_exchange_doubles_no_row(proxy, visit, page, journal):
    replies = [await proxy.ask(messages=saying(word)) for word in ("one", "two")]
    await visit("/")
    await command_beside("log", "delete", replies[1].id, "--yes", "--journal", journal)
    await expect(page.locator("td.wide")).to_have_text(["one"])


async def test_a_key_never_goes_to_an_address_that_a_client_chose(start, visit, page):
    proxy = await start(auth={"keys": ["key-a"]}, allowed_hosts=["other.example"])
    reply = await proxy.ask({"authorization": "Bearer key-a", "host": "other.example"})
    await visit(f"/exchange/{reply.id}")
    assert 'curl -gN "${SAMESTREAM_URL:?}"/v1/chat/completions' in await page.locator("body").text_content()
