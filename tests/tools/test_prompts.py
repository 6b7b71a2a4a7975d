import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samestream.core.errors import UsageError
from samestream.verify.prompt_file import read_prompts
from samestream.verify.prompts import chat
from tests.support.proxy import command_beside

TEXT = "Wie spät?\n\n 你好\u2028 \n{braces} too\n"
LINES = '{"prompt": "spät"}\n\n{"messages": [{"role": "user", "content": "你好"}], "seed": 1}\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_however_it_was_saved(tmp_path, encoding, end):
    def read(name, text):
        (tmp_path / name).write_bytes(text.replace("\n", end).encode(encoding))
        return read_prompts(tmp_path / name)

    assert read("a.txt", TEXT) == {"line 1": chat("Wie spät?"), "line 3": chat("你好"), "line 4": chat("{braces} too")}
    for name in ("a.jsonl", "a.txt", "a"):
        assert read(name, LINES) == {"line 1": {"prompt": "spät"}, "line 3": chat("你好") | {"seed": 1}}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\n \n", "holds no prompt"),
        (b'{"prompt": "a"}\n{"prompt": "b"', ":2: not JSON"),
        (b'{"text": "a"}', ":1: each line must be a whole JSON object with `messages` or `prompt`"),
        (b'[\n{"prompt": "a"}\n', ":1: not JSON"),
        (b'{"messages": "a"}', ":1: `messages`"),
        (b'{"prompt": "a"}\n{"prompt": "sp\xe4t"}', ":2: this is not UTF-8"),
    ],
)
def test_a_mistake_names_its_line(tmp_path, data, message):
    (tmp_path / "a.jsonl").write_bytes(data)
    with pytest.raises(UsageError, match=message):
        read_prompts(tmp_path / "a.jsonl")


@given(st.lists(st.text(), min_size=1, max_size=5))
def test_any_text_survives_json_lines(tmp_path_factory, texts):
    file = tmp_path_factory.getbasetemp() / "any.jsonl"
    file.write_bytes("\n".join(json.dumps({"prompt": text}, ensure_ascii=False) for text in texts).encode())
    assert [body["prompt"] for body in read_prompts(file).values()] == texts


async def test_replay_needs_no_recorded_traffic(backend, journal, tmp_path):
    (tmp_path / "a.jsonl").write_text(LINES)
    replay = ("replay", "--upstream", backend.url, "--journal", journal, "--json")
    first = await command_beside(*replay, "--prompts", tmp_path / "a.jsonl", "--label", "old")
    assert json.loads(first.stdout)["verdicts"] == {"identical": 2}
    assert [(one.path[4:8], one.json["model"]) for one in backend.posts] == [("comp", "m"), ("chat", "m")] * 2
    assert json.loads((await command_beside(*replay, "--run", "old-first")).stdout)["requests"] == 2
