"""An attachment never ends a conversation, and never vanishes unnoticed."""

import io
import json

import pytest
from PIL import Image

from tests.exchange.attempts.test_turns import refusing
from tests.support.backend import says
from tests.support.pdf import A_PICTURE, data_url, pdf

LATER = [{"role": "assistant", "content": "Hm."}, {"role": "user", "content": "Go on."}]


def file(url):
    return {"role": "user", "content": [{"type": "file", "file": {"filename": "a", "file_data": url}}]}


def picture(shade=0, kind="png", url=None):
    Image.new("RGB", (2, 2), (shade, 0, 0)).save(saved := io.BytesIO(), kind)
    part = {"type": "image_url", "image_url": {"url": url or data_url(saved.getvalue(), f"image/{kind}")}}
    return {"role": "user", "content": [part]}


def last_sent(backend):
    return [one.json["messages"] for one in backend.posts if one.path.endswith("/completions")][-1]


@pytest.fixture
async def vllm(start):
    return await start(main={"dialect": "vllm"})


@pytest.mark.parametrize(
    ("url", "text"),
    [
        (
            pdf("High water", "", "Low water"),
            "High water\n\n[Page 2 has no text. It may be blank, or a scan.]\n\nLow water",
        ),
        (pdf("Tides", drawing=A_PICTURE), "Tides\n[Page 1 also has pictures, which you cannot see.]"),
        (data_url("潮 é".encode("utf-8-sig")), "潮 é"),
        (data_url("潮 é".encode("utf-16")), "潮 é"),
        (data_url("é".encode("cp1252"), "text/csv;charset=windows-1252"), "é"),
        ("data:text/plain,a%20b", "a b"),
        ("YSBi", "a b"),
    ],
)
async def test_a_file_becomes_its_text(vllm, backend, url, text):
    assert (await vllm.ask(messages=[file(url)])).status == 200
    assert last_sent(backend)[0]["content"] == f"[The file a begins]\n{text}\n[The file a ends]"


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        (pdf(""), "has no text"),
        (pdf(*"a" * 1001), "more than 1,000 pages"),
        (data_url(b"%PDF-1.4 cut"), "not a valid PDF"),
        (data_url(b"PK\3\4\0\0", "application/zip"), "neither a PDF nor text"),
        (None, "not in the request"),
    ],
    ids=range(5),
)
async def test_an_unreadable_file_is_refused_once_and_then_noted(vllm, backend, url, problem):
    reply = await vllm.ask(messages=[file(url)])
    assert reply.status == 400 and problem in reply.answer.error["message"]
    assert reply.answer.error["param"] == "messages[0].content[0]"
    assert (await vllm.ask(messages=[file(url), *LATER])).status == 200
    assert problem in last_sent(backend)[0]["content"]


async def test_an_unknown_server_gets_files_until_it_refuses_them(start, backend):
    proxy, messages = await start(main={"dialect": "openai"}), [file(pdf("High water"))]
    await proxy.ask(messages=messages)
    assert last_sent(backend) == messages
    refusing(backend, '"file"', "Unknown part type: file")
    assert (await proxy.ask(messages=messages)).status == 200
    assert "High water" in last_sent(backend)[0]["content"]


async def test_only_pictures_that_the_server_cannot_decode_are_redrawn(start, backend):
    llama = await start(main={"dialect": "llamacpp"})
    await llama.ask(messages=[picture(kind="jpeg"), LATER[0], picture(kind="webp")])
    assert last_sent(backend)[0] == picture(kind="jpeg")
    assert last_sent(backend)[2]["content"][0]["image_url"]["url"].startswith("data:image/png;base64,iVBOR")
    await (await start(main={"dialect": "vllm"})).ask(messages=[picture(kind="webp")])
    assert last_sent(backend) == [picture(kind="webp")]


async def test_a_broken_picture_in_the_history_becomes_a_note(vllm, backend):
    refusing(backend, "base64,AAAA", "Failed to load image: cannot identify image file")
    assert (await vllm.ask(messages=[picture(url="data:image/png;base64,AAAA"), LATER[0], picture()])).status == 200
    assert "A picture was here" in last_sent(backend)[0]["content"] and last_sent(backend)[2] == picture()


async def test_the_oldest_pictures_go_several_at_a_time(vllm, backend):
    def script(request):
        if json.dumps(request.json).count("data:image") > 4:
            return request.reply({"error": {"message": "At most 4 image(s) may be provided in one prompt."}}, 400)
        return request.stream(*says("ok"))

    backend.script = script
    kept = []
    for count in (4, 5, 6, 7):
        await vllm.ask(messages=[one for shade in range(count) for one in (picture(shade), LATER[0])][:-1])
        kept.append([shade for shade in range(count) if picture(shade) in last_sent(backend)])
    assert kept == [[0, 1, 2, 3], [2, 3, 4], [2, 3, 4, 5], [4, 5, 6]]
    assert (await vllm.ask(messages=[{"role": "user", "content": picture()["content"] * 5}])).status == 400
