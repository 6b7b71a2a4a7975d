import asyncio
import base64
import json

from playwright.async_api import expect

from samestream.core.repair import MEANINGS
from tests.support.backend import DONE, says, text
from tests.support.pictures import picture, saved, showing, shrunk
from tests.support.proxy import command_beside

MARKUP = "</textarea></pre>\"'><img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b>"
PNG = saved(picture(), "png")


async def shows_markup_as_text(page):
    await expect(page.locator("main")).to_contain_text("<b>bold</b>")
    assert await page.locator("main b, main script, main img[src=x]").count() == 0


async def test_it_needs_its_token_and_a_loopback_host(console):
    query = console.address.removeprefix(console.url)
    assert [(await console.call("GET", path)).status for path in ("/", "/rows", "/?token=wrong", "/?token=é")] == [
        401
    ] * 4
    assert (await console.call("GET", query, headers={"host": "evil.test"})).status == 403
    reply = await console.call("GET", query)
    assert reply.status == 200 and reply.headers["content-security-policy"].startswith("default-src 'none'")
    for path in ("/exchange/nothing", "/nothing"):
        assert (await console.call("GET", path + query[1:])).status == 404
    assert b"neither an age" in (await console.call("GET", query + "&since=soon")).data


async def test_the_list_is_live_filters_and_works_by_keyboard(proxy, backend, console, page):
    await page.goto(console.address)
    await expect(page.get_by_text("The journal is empty.")).to_be_visible()
    assert "token" not in page.url
    await proxy.ask()
    backend.plays(*says("A needle"))
    await proxy.ask({"x-samestream-run": MARKUP}, model=MARKUP, messages=[{"role": "user", "content": "<b>bold</b>"}])
    await expect(page.locator("tbody tr")).to_have_count(2)
    await shows_markup_as_text(page)
    for key in "jxjx":
        await page.keyboard.press(key)
    await page.get_by_role("button", name="Compare the two").press("Enter")
    await expect(page.locator(".callout")).to_contain_text("The requests differ in messages[0]")
    await shows_markup_as_text(page)
    await page.goto(console.url)
    await page.keyboard.type("/NEEDLE\n")
    await page.wait_for_url("**text=NEEDLE**")
    await expect(page.locator("tbody tr")).to_have_count(1)
    await page.keyboard.type("j\n")
    await expect(page.locator(".answer")).to_contain_text("A needle")


async def test_older_pages(proxy, console, page):
    await asyncio.gather(*(proxy.ask() for _ in range(53)))
    await page.goto(console.address)
    await page.get_by_role("link", name="Older").click()
    await expect(page.locator("tbody tr")).to_have_count(3)


async def test_one_exchange(start, backend, console, page):
    proxy = await start(rules=[{"trim": True}])
    backend.plays(text(" "), text(""), text(MARKUP, "stop"), DONE)
    svg = "data:image/svg+xml;base64," + base64.b64encode(b"<svg onload='alert(3)'/>").decode()
    headers = {"x-samestream-sampling": "varied", "x-samestream-run": "it's $(mine)"}
    reply = await proxy.ask(
        headers, messages=showing(PNG, MARKUP) + showing(svg) + showing(f"{backend.url}/a.png"), stream=True
    )
    await page.goto(console.address)
    await page.goto(f"{console.url}/exchange/{reply.id[:10]}")
    await shows_markup_as_text(page)
    assert await page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)") == [1600]
    await expect(page.locator(".chips")).to_contain_text("temperature: 1")
    marks = await page.locator(".chunks tbody td:nth-child(3)").all_inner_texts()
    assert [mark.split()[:1] for mark in marks] == [["fix_role"], ["drop_empty_delta"], ["split_finish"], [], ["trim"]]
    assert MEANINGS["trim"] in marks[-1]
    await expect(page.get_by_role("img", name="Characters received over time")).to_be_visible()
    await page.get_by_role("button", name="Copy as curl").click()
    await expect(page.get_by_role("button", name="Copied")).to_be_visible()
    copied = await page.evaluate("navigator.clipboard.readText()")
    await (await asyncio.create_subprocess_exec("sh", stdin=asyncio.subprocess.PIPE)).communicate(copied.encode())
    sent = [(record.request, record.sampling, record.run) for record in proxy.records()]
    assert sent == [(reply.request, *headers.values())] * 2


async def test_comparing_runs_in_light_and_dark(proxy, backend, console, page):
    for run, image in (("full", PNG), ("small", shrunk(PNG))):
        backend.plays(*says(f"It is {run} {MARKUP}"))
        await proxy.ask({"x-samestream-run": run}, messages=showing(image))
    await page.goto(console.address)
    await page.get_by_role("link", name="Compare").click()
    await page.get_by_role("combobox").select_option("runs")
    for name, run in zip("AB", ("full", "small"), strict=True):
        await page.get_by_label(name, exact=True).fill(run)
    await page.keyboard.press("Enter")
    await expect(page.locator("details")).to_contain_text("shrank and re-encoded")
    await shows_markup_as_text(page)
    await page.get_by_role("link", name="Details").click()
    await expect(page.locator("mark").first).to_contain_text("full")
    backgrounds = set()
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


async def test_every_kind_of_exchange_has_a_page(proxy, backend, console):
    await proxy.ask(prompt=[[1, 2]])
    await proxy.call("POST", "/v1/embeddings", json={"input": "a"})
    await proxy.call("GET", "/v1/models")
    backend.script = lambda request: request.reply(b"\xff", 500)
    await proxy.ask(messages=[{"role": "assistant", "tool_calls": [{}], "content": [{"type": "input_audio"}]}])
    token = console.address.partition("/?")[2]
    assert [(await console.call("GET", f"/exchange/{one.id}?{token}")).status for one in proxy.records()] == [200] * 4


async def test_the_replay_report_is_one_file(proxy, backend, page, tmp_path):
    await proxy.ask(messages=[{"role": "user", "content": "<b>bold</b>"}])
    backend.plays(*says("Hel", MARKUP))
    words = ("--upstream", backend.url, "--journal", proxy.journal, "--repeat", "2", "--label", MARKUP, "--json")
    assert (
        json.loads((await command_beside("replay", *words, "--html", tmp_path / "report.html")).stdout)["requests"] == 1
    )
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    await page.goto((tmp_path / "report.html").as_uri())
    await shows_markup_as_text(page)
    assert await page.locator("mark").all_inner_texts() == ["Hello", f"Hel{MARKUP}"]
    assert requested == [page.url]
    assert (await page.locator("[aria-label=Verdicts] rect").bounding_box())["width"] > 100
