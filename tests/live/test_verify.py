"""`verify` and the picture puzzle on llama-server. bench/verify.py plants many more changes."""

import contextlib
import json
import re
import time
import urllib.request

import openai
import pytest
from PIL import Image, ImageDraw, ImageFont

from tests.live import servers
from tests.live.conftest import CHOSEN, proxied
from tests.support.pictures import saved, showing, shrunk
from tests.support.proxy import command

pytestmark = pytest.mark.skipif("llama-server" not in CHOSEN, reason="only for llama-server")


def gauges(url):
    with urllib.request.urlopen(f"{url}/metrics") as answer:
        return dict(re.findall(r'replica_verified\{.*replica="(.*)"\} (\d)', answer.read().decode()))


def test_the_quantized_one_of_three_replicas_is_ejected(tmp_path):
    with contextlib.ExitStack() as stack:
        options = ([], ["-m", servers.quantized("Q8_0")], ["-b", "32", "-ub", "8"])
        urls = [stack.enter_context(servers.running("llama-server", options=[*one, "-t", "1"])) for one in options]
        assert command("verify", "--upstream", urls[0], "--save", tmp_path / "b.json", timeout=300).returncode == 0
        backend = {"url": urls, "baseline": "b.json", "on_mismatch": "eject"}
        (tmp_path / "config.yaml").write_text(json.dumps({"backends": {"main": backend}, "journal": False}))
        url, deadline = stack.enter_context(proxied("--config", tmp_path / "config.yaml")), time.monotonic() + 120
        while len(gauges(url)) < 3 and time.monotonic() < deadline:
            time.sleep(0.25)
        assert [gauges(url).get(one) for one in urls] == ["1", "0", "1"]
        asked = {"model": "smol", "prompt": "The sea is", "max_tokens": 1, "logprobs": 1}
        answers = [servers.call(f"{url}/v1/completions", asked) for _ in range(9)]
        scores = [answer["choices"][0]["logprobs"]["token_logprobs"][0] for answer in answers]
        quantized = servers.call(f"{urls[1]}/v1/completions", asked | {"temperature": 0})
        assert max(scores) - min(scores) < 0.005
        assert abs(quantized["choices"][0]["logprobs"]["content"][0]["logprob"] - scores[0]) > 0.005


def notice():
    """A picture with small print, which shrinking blurs."""
    image = Image.new("RGB", (1024, 384), "white")
    ImageDraw.Draw(image).text(
        (40, 160), "The ferry leaves from pier 38 at 16:45.", "black", ImageFont.load_default(16)
    )
    return saved(image, "png")


def test_the_picture_puzzle(tmp_path, capsys):
    journal, whole = tmp_path / "journal.db", notice()

    def both_ways(*words):
        with proxied("--upstream", direct, "--journal", journal, *words) as url:
            create = openai.OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions.with_raw_response.create
            questions = [showing(picture, "What does the text say?") for picture in (whole, shrunk(whole))]
            ids = [create(model="smol", messages=one, max_tokens=24).headers["x-samestream-id"] for one in questions]
        return json.loads(command("diff", *ids, "--journal", journal, "--json").stdout)

    (tmp_path / "config.yaml").write_text("rules: [{images: {max_side: 500, format: jpeg}}]")
    with servers.running("llama-server", options=servers.vision_model()) as direct:
        before, after = both_ways(), both_ways("--config", tmp_path / "config.yaml")
    with capsys.disabled():
        print(f"\nwhole and shrunk: {before['answers']}\n{before['explanation']}\nwith the rule: {after['answers']}")
    assert "16:45" in before["answers"]["a"] and "16:45" not in before["answers"]["b"]
    assert (before["cause"], after["verdict"]) == ("image_resized", "identical")
