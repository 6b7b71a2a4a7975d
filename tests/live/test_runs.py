"""A real evaluation is killed and resumed, and its scores tell a wrong model from honest noise."""

import contextlib
import json
import os
import signal
import subprocess
import time

import httpx
import pytest

from samestream.journal.opening import open_store
from samestream.journal.selection import Selection
from tests.live import servers
from tests.live.conftest import CHOSEN
from tests.live.test_lm_eval import TASKS, write_tasks
from tests.support.proxy import COMMAND, fresh_command

pytestmark = pytest.mark.skipif("vllm" not in CHOSEN, reason="only for vllm")
HALF_PRECISION = ["--dtype", "bfloat16"]
WRONG_ROPE = [
    "--hf-overrides",
    json.dumps({"rope_theta": 1000, "rope_parameters": {"rope_type": "default", "rope_theta": 1000}}),
]


def answers_in(journal):
    with contextlib.closing(open_store(str(journal))) as store:
        return [
            one for one in store.select(Selection(run="eval", source="live", outcome="ok"), False) if one.is_generation
        ]


def test_an_evaluation_resumes_and_its_scores_are_compared(tmp_path, capsys):
    write_tasks(tmp_path)
    journal = tmp_path / "j.db"
    harness = servers.python_environment("lm-eval", servers.TORCH, "lm-eval[api]==0.4.13", "transformers")
    model = f"model=smol,base_url={{url}}/completions,tokenizer={servers.MODELS}/smol,tokenizer_backend=huggingface"
    words = f"--model local-completions --model_args {model} --tasks {','.join(TASKS)} --include_path {tmp_path}"
    environment = os.environ | servers.QUIET | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(tmp_path / "cache")}

    def replayed(url, name, *options):
        result = fresh_command(
            "replay",
            "--upstream",
            url,
            "--journal",
            journal,
            "--run",
            "eval",
            "--json",
            "--text",
            "is ",
            *options,
            timeout=300,
        )
        report = json.loads(result.stdout)
        moved = [each["answers"]["scores_moved"] for one in report["results"] for each in one["comparisons"]]
        moved = sorted(one for one in moved if one is not None)
        with capsys.disabled():
            print(f"\n{name}: {report['verdicts']}, {len(report['changed_questions'])} questions changed;", end=" ")
            print(f"{len(moved)} prompts moved by a median of {moved[len(moved) // 2]:.2g} and at most {moved[-1]:.2g}")
        return report["verdicts"].get("scores", 0)

    with servers.running("vllm") as url:
        run = [
            *COMMAND,
            "run",
            "eval",
            "--upstream",
            url,
            "--journal",
            journal,
            "--",
            harness / "bin/lm_eval",
            *words.split(),
        ]
        with subprocess.Popen(run, env=environment, start_new_session=True) as first:
            while first.poll() is None and not (
                journal.exists() and journal.stat().st_size and len(answers_in(journal)) >= 20
            ):
                time.sleep(0.1)
            os.killpg(first.pid, signal.SIGKILL)
        before = len(answers_in(journal))
        second = subprocess.run(run, env=environment, capture_output=True, text=True, check=True)
        assert f"{42 - before} new answers, {before} resumed" in second.stderr and 0 < before < 42
        assert len({one.fingerprint for one in answers_in(journal)}) == len(answers_in(journal)) == 42
        assert replayed(url, "other batching", "--concurrency", 4) == 0

        asked = {"model": "smol", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 6, "temperature": 0}
        (tmp_path / "in.jsonl").write_text(json.dumps(asked))
        fresh_command(
            "batch",
            tmp_path / "in.jsonl",
            "--output",
            tmp_path / "out",
            "--tokens",
            "--upstream",
            url,
            "--journal",
            journal,
        )
        line = json.loads(fresh_command("log", "export", "--format", "tokens", "--journal", journal).stdout)
        direct = httpx.post(f"{url}/v1/chat/completions", json=asked | {"return_token_ids": True}, timeout=60).json()
        assert (line["prompt_ids"], line["completion_ids"]) == (
            direct["prompt_token_ids"],
            direct["choices"][0]["token_ids"],
        )
        assert len(line["logprobs"]) == 6
    with servers.running("vllm", options=HALF_PRECISION) as url:
        assert replayed(url, "a restart in bfloat16 with other batching", "--concurrency", 4) == 0
    with servers.running("vllm", options=WRONG_ROPE) as url:
        assert replayed(url, "a wrong RoPE base", "--concurrency", 4) > 0
