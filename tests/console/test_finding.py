"""A person finds an exchange, keeps their place, and sees exactly what differs."""

import pytest
from playwright.async_api import expect

from tests.console.test_truthfulness import prompts, saying
from tests.support.backend import says, text
from tests.support.proxy import command_beside, eventually


@pytest.fixture
async def shadowed(start, backend, new_backend):
    """Starts a proxy with a shadow backend, and returns a function that waits for each request's copy."""
    (other := await new_backend()).plays(*says("Other"))

    async def start_shadowed(**config):
        backends = {"main": {"url": backend.url, "dialect": "openai"}, "next": {"url": other.url, "dialect": "openai"}}
        proxy = await start(backends=backends, rules=[{"shadow": {"backend": "next"}}], **config)

        async def ask(content):
            await proxy.ask(messages=saying(content))
            await eventually(lambda: not proxy.server.app.gateway.backends["next"].copies)

        return proxy, ask

    return start_shadowed


async def test_every_shadow_copy_can_be_reached(shadowed, visit, page):
    _, ask = await shadowed()
    for number in range(203):
        await ask(f"Question {number}")
    await visit("/shadow")
    await expect(page.locator(".facts")).to_contain_text("203")
    await page.get_by_role("link", name="Older copies").click()
    await expect(page.locator("summary bdi")).to_have_text(["Question 2", "Question 1", "Question 0"])
    await expect(page.get_by_role("link", name="Older copies")).to_have_count(0)


async def test_shadow_copies_without_text_are_listed(shadowed, visit, page):
    proxy, ask = await shadowed(journal={"bodies": False})
    await ask("Hi")
    await visit("/shadow")
    await expect(page.locator("main")).not_to_contain_text("no shadow copies")
    await page.get_by_role("link", name="Original").click()
    assert page.url.endswith(proxy.records()[0].id)


async def test_curl_for_a_copy_or_a_replay_names_the_proxy_and_what_is_hidden(shadowed, backend, visit, page):
    proxy, ask = await shadowed(journal={"redact": "4111"})
    await ask("Card 4111")
    await ask("Plain")
    await command_beside("replay", "--upstream", backend.url, "--journal", proxy.journal)
    repeats = [record for record in proxy.records() if record.replay_of]
    assert len(repeats) > 2
    for record in repeats:
        await visit(f"/exchange/{record.id}")
        command = await page.locator("#curl").text_content()
        assert command.startswith(f"curl -gN {proxy.url}/v1/chat") and "x-samestream-run" not in command
        warned = "Replace each [redacted]" in "".join(await page.locator(".curl-note").all_inner_texts())
        assert warned == ("Card" in command)


async def test_search_takes_any_id_and_the_model_filter_a_part_of_a_name(proxy, visit, page):
    headers = {"x-request-id": "req-7"}
    reply = await proxy.ask(headers, messages=saying("wanted"), model="Qwen2.5-7b-instruct")
    await proxy.ask(messages=saying("other"))
    for field, typed in (
        *(("Search", one) for one in (reply.id, reply.id[:8], f" {reply.json['id']} ", "req-7")),
        *(("Model", one) for one in ("qwen", "7B", "qwen*")),
    ):
        await visit("/")
        await page.get_by_label(field).fill(typed)
        async with page.expect_navigation():
            await page.keyboard.press("Enter")
        assert await prompts(page) == ["wanted"], typed


async def test_back_keeps_the_keyboards_place_and_a_paused_list(proxy, visit, page):
    for word in ("one", "two", "three"):
        await proxy.ask(messages=saying(word))
    await visit("/")
    await page.get_by_label("Live").uncheck()
    for key in "jj":
        await page.keyboard.press(key)
    await page.keyboard.press("Enter")
    await page.wait_for_url("**/exchange/*")
    await page.go_back()
    await expect(page.get_by_role("link", name="two")).to_be_focused()
    await expect(page.get_by_label("Live")).not_to_be_checked()
    await page.keyboard.press("j")
    await expect(page.get_by_role("link", name="one", exact=True)).to_be_focused()


@pytest.mark.parametrize("asked", [{"messages": saying(" \n")}, {"prompt": " \n"}], ids=["chat", "completion"])
async def test_a_row_of_white_space_can_be_clicked(proxy, visit, page, asked):
    reply = await proxy.ask(**asked)
    await visit("/")
    await page.locator("td.wide a").click()
    assert page.url.endswith(reply.id)


async def test_routine_repairs_do_not_bury_the_others(proxy, backend, visit, page):
    backend.plays(text("Hi") | {"id": ""}, text("<|im_end|>", "stop"))
    reply = await proxy.ask(stream=True)
    assert {"fix_envelope", "drop_end_token"} < set(proxy.record(reply).repairs)
    await visit("/")
    await expect(page.locator("[data-label=Repairs]")).to_have_text("1")
    await visit(f"/exchange/{reply.id}")
    await expect(page.locator("#repairs .badge:visible")).to_have_text(["drop_end_token"])


async def test_a_report_marks_only_what_differs_even_a_line_break(proxy, backend, page, tmp_path):
    backend.plays(*says("The ferry leaves at noon from pier 38, as always."))
    await proxy.ask()
    backend.plays(*says("The ferry leaves at dusk from pier 38, as always.\n"))
    await command_beside("replay", "--upstream", backend.url, "--journal", proxy.journal, "--html", tmp_path / "r.html")
    await page.goto((tmp_path / "r.html").as_uri())
    assert await page.locator("mark").all_text_contents() == ["noon", "dusk", "\n"]
    assert (await page.locator("mark").last.bounding_box())["width"] > 3
