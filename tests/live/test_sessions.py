"""What the journal says about a session is checked against a real server's own counts."""

import contextlib
import itertools
import uuid

import openai
import pytest

from samestream.journal.opening import open_store
from tests.live import servers
from tests.live.conftest import CHOSEN, proxied
from tests.support.offline import tools

OPTIONS = {
    "llama-server": ["-np", "1", "-c", "4096"],
    "vllm": ["--enable-prompt-tokens-details", "--enable-prefix-caching"],
}
SLACK = {"llama-server": 8, "vllm": 128}  # tokens; vLLM caches whole blocks


def long(word):
    return f"{word} " + "The river runs past the old mill. " * 20


@pytest.mark.parametrize("name", [name for name in OPTIONS if name in CHOSEN])
def test_a_cache_break_is_where_the_server_lost_its_cache(name, tmp_path):
    journal = str(tmp_path / "journal.db")
    with (
        servers.running(name, options=OPTIONS[name]) as direct,
        proxied("--upstream", direct, "--journal", journal) as url,
    ):
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        messages = [{"role": "system", "content": long(uuid.uuid4().hex)}]
        offered = tools("look")

        def turn():
            marked = {"type": "text", "text": long(f"Turn {len(messages)}."), "cache_control": {"type": "ephemeral"}}
            asked = [*messages, {"role": "user", "content": [marked]}]
            answer = client.chat.completions.create(model="smol", messages=asked, tools=offered, max_tokens=3)
            messages.append({"role": "user", "content": marked["text"]})
            messages.append({"role": "assistant", "content": answer.choices[0].message.content})
            return answer.id

        ids = [turn(), turn(), turn()]
        messages[3]["content"] = long("Changed.")
        ids.append(turn())
        offered = tools("other", "look")
        ids.append(turn())
        del messages[0]
        ids += [turn(), turn()]
    with contextlib.closing(open_store(journal)) as store:
        records = list(map(store.find, ids))
    breaks = [
        None,
        None,
        {"reason": "history", "message": 3},
        {"reason": "tools"},
        {"reason": "system", "message": 0},
        None,
    ]
    assert [record.cache_break for record in records[1:]] == breaks
    for parent, record in itertools.pairwise(records):
        lost = parent.usage["prompt_tokens"] - (record.cached_tokens or 0)
        assert (lost > SLACK[name]) == bool(record.cache_break), (lost, record.cache_break)
    # The edit left the first turn in the cache.
    assert abs(records[3].cached_tokens - records[0].usage["prompt_tokens"]) <= SLACK[name] + 8


def test_a_mistyped_name_shows_in_the_record(live):
    live.only("llama-server")
    answer = live.client.chat.completions.create(
        model="my-lroa", messages=[{"role": "user", "content": "Hi"}], max_tokens=1
    )
    with contextlib.closing(open_store(live.journal)) as store:
        record = store.find(answer.id)
    assert (answer.model, record.model, record.answered_by) == ("my-lroa", "my-lroa", "smol")
