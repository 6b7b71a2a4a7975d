"""Attachments and overflows on real servers."""

import io

import openai
import pytest
from PIL import Image

from tests.live import servers
from tests.live.conftest import CHOSEN, proxied
from tests.support.pdf import data_url


@pytest.mark.skipif("llama-server" not in CHOSEN, reason="only for llama-server")
def test_a_webp_picture_gets_the_answer_of_the_same_png(tmp_path):
    answers = []
    with (
        servers.running("llama-server", options=servers.vision_model()) as direct,
        proxied("--upstream", direct, "--journal", tmp_path / "j.db") as url,
    ):
        for kind in ("png", "webp"):
            Image.new("RGB", (64, 64), "red").save(saved := io.BytesIO(), kind, lossless=True)
            shown = {"type": "image_url", "image_url": {"url": data_url(saved.getvalue(), f"image/{kind}")}}
            messages = [{"role": "user", "content": [shown, {"type": "text", "text": "Which colour is this?"}]}]
            client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
            answers.append(
                client.chat.completions.create(model="smol", messages=messages, max_tokens=12)
                .choices[0]
                .message.content
            )
    assert answers[0] == answers[1] and "red" in answers[0].lower()
