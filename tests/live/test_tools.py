import json

from tests.live import servers
from tests.live.conftest import CHOSEN, proxied, server_url
from tests.live.test_agreement import PROMPTS, ask
from tests.support.proxy import command

# What each server was seen to do when it was examined without samestream.
CHECKS = ("seed", "stop", "n", "logprobs", "echo", "hidden_sampling", "hidden_penalty", "alone", "degenerate")
KNOWN = {
    "xinference": ("ignored", "leaks", "ignored", "ignored", "refused", "samples", "repetition_penalty", "1", "none"),
    "vllm": ("works", "works", "works", "works", "works", "samples", "none", "1", "none"),
    "transformers": ("never samples", "kept", "ignored", "ignored", "ignored", "none", "none", "1", "none"),
    "llama-server": ("works", "works", "works", "works", "ignored", "samples", "none", "1", "none"),
    "llama-cpp-python": ("works", "works", "ignored", "works", "wrong", "samples", "repetition_penalty", "1", "none"),
}


def test_doctor(live):
    live.only(*KNOWN)
    result = command("doctor", live.direct, "--json", timeout=600)
    report = json.loads(result.stdout)
    if live.name == "llama-server":
        assert (result.returncode, command("doctor", live.direct, "--json", timeout=600).stdout) == (0, result.stdout)
    assert tuple(report["checks"][name]["result"] for name in CHECKS) == KNOWN[live.name]
    assert report["dialect"] == servers.SERVERS[live.name][1]


def test_the_worked_example(live, tmp_path, capsys):
    live.only(*["xinference"] * ("transformers" in CHOSEN))
    journal, headers = tmp_path / "journal.db", {"x-samestream-sampling": "untouched"}
    with server_url("transformers") as reference, proxied("--upstream", reference, "--journal", journal) as url:
        for prompt in [*PROMPTS, *(f"{prompt} Answer in detail." for prompt in PROMPTS)]:
            ask(url, prompt, temperature=0, extra_headers=headers)
    replay = ("replay", "--upstream", live.direct, "--journal", journal, "--json")
    as_recorded = json.loads(command(*replay, timeout=900).stdout)
    causes = {result["comparisons"][0]["cause"] for result in as_recorded["results"]}
    with capsys.disabled():
        print(f"\nreplayed on Xinference as recorded: {as_recorded['verdicts']}")
    assert as_recorded["cross_agreement"] < 0.5 and causes <= {"hidden_default", "none"}
    assert json.loads(command(*replay, "--sampling", "deterministic", timeout=900).stdout)["verdicts"] == {
        "identical": 20
    }
