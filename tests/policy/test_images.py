import base64
import io

import pytest
from PIL import Image

from tests.support.pictures import picture, saved, showing, shrunk

PNG = saved(picture(), "png")


def url_sent(backend):
    return backend.posts[-1].json["messages"][0]["content"][1]["image_url"]["url"]


def received(backend):
    label, _, data = url_sent(backend).partition(";base64,")
    return label, base64.b64decode(data)


@pytest.mark.parametrize("original", [PNG, saved(picture((2400, 1400)), "jpeg", quality=95)], ids=["png", "jpeg"])
async def test_one_picture_sent_three_ways_arrives_as_the_same_bytes(start, backend, tmp_path, original):
    (tmp_path / "my picture").write_bytes(original)
    proxy = await start(rules=[{"images": {"max_side": 500, "format": "jpeg", "root": "."}}])
    ways = [original, f"{tmp_path}/my picture", f"file://{tmp_path}/my%20picture", "my picture", shrunk(original)]
    for way in ways:
        reply = await proxy.ask(messages=showing(way))
        assert received(backend) == ("data:image/jpeg", shrunk(original))
        assert proxy.record(reply).request == reply.request
    assert len({record.fingerprint for record in proxy.records()}) == 1


async def test_without_a_format_it_is_turned_upright_losslessly(start, backend):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = saved(picture((80, 40)), "jpeg", exif=exif)
    await (await start(rules=[{"images": {"max_side": 500}}])).ask(messages=showing(sideways))
    label, data = received(backend)
    expected = Image.open(io.BytesIO(sideways)).transpose(Image.Transpose.ROTATE_270)
    assert label == "data:image/png" and Image.open(io.BytesIO(data)).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("RGBA", (900, 30)), "png", (255, 255, 255)),
        (Image.new("RGB", (900, 30), "white").convert("P"), "gif", (255, 255, 255)),
        (Image.new("CMYK", (900, 30), (0, 0, 0, 255)), "tiff", (0, 0, 0)),
        (Image.new("I;16", (900, 30), 0x8000), "png", (128, 128, 128)),
    ],
    ids=["transparent", "palette", "cmyk", "16 bits"],
)
async def test_other_colour_modes(start, backend, image, kind, colour):
    await (await start(rules=[{"images": {"max_side": 90, "format": "jpeg"}}])).ask(
        messages=showing(saved(image, kind))
    )
    result = Image.open(io.BytesIO(received(backend)[1]))
    assert (result.size, result.convert("RGB").getpixel((1, 1))) == ((90, 3), colour)


@pytest.mark.parametrize(
    ("image", "problem"),
    [
        (b"plain text", "is not one of JPEG"),
        (saved(picture((200, 200)), "png")[:900], "is broken"),
        ("data:image/png;base64,!!!", "is not valid base64"),
        ("missing.png", "names no file"),
        (PNG, "has more pixels than images.max_pixels"),
    ],
    ids=range(5),
)
async def test_a_broken_image_gets_400_with_its_place(start, backend, image, problem):
    proxy = await start(rules=[{"images": {"root": ".", "max_pixels": 1_000_000}}])
    reply = await proxy.ask(messages=[{"role": "system", "content": "Look."}, *showing(image)])
    assert reply.status == 400 and f"messages[1].content[1] {problem}" in reply.answer.error["message"]
    assert not backend.posts


async def test_nothing_outside_the_root_is_opened(start, backend, tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "private.png").write_bytes(PNG)
    (tmp_path / "root/link.png").symlink_to(tmp_path / "private.png")
    rooted, rootless = [await start(rules=[{"images": rule}]) for rule in ({"root": "root"}, {"max_side": 9})]
    for url in (f"{tmp_path}/private.png", "../private.png", "link.png", f"{backend.url}/a.png"):
        for proxy in (rooted, rootless):
            await proxy.ask(messages=showing(url))
            assert url_sent(backend) == url
    assert {request.path for request in backend.gets} == {"/v1/models"}
