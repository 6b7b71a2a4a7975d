"""Plants changes on real servers, and prints what `samestream verify` makes of each as a Markdown table.

`python -m bench.verify [GROUP…]`, where a group is `honest`, `planted`, `subtle`, `unforeseen`, `vllm` or `bfloat16`.
All of them take about an hour on two cores. It exits with 1 if a row names another layer than the planted one.
"""

import contextlib
import itertools
import json
import sys
import tempfile
import threading
import time
from pathlib import Path

from tests.live import servers
from tests.support.proxy import fresh_command

HONEST_RUNS = 20
SETTINGS = ["", "-t 1", "-b 32 -ub 8", "-fa off", "-b 128 -ub 64 -np 2 -c 4096"]
START_TOKEN = ["--override-kv", "tokenizer.ggml.add_bos_token=bool:true"]


def verify(url, *words):
    began = time.monotonic()
    result = fresh_command("verify", "--upstream", url, "--json", *words, timeout=900)
    assert result.stdout, result.stderr
    return json.loads(result.stdout) | {"seconds": time.monotonic() - began}


@contextlib.contextmanager
def busy(url):
    """Two other callers keep the server generating."""
    done = threading.Event()

    def ask():
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            messages = [{"role": "user", "content": f"Tell me about the number {number}."}]
            servers.call(f"{url}/v1/chat/completions", {"model": "smol", "messages": messages, "max_tokens": 60})

    threads = [threading.Thread(target=ask) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()


class Table:
    def __init__(self, folder):
        self.folder, self.right = folder, True
        print("| Change | Verdict | Layers | Distance | Threshold | Seconds |\n|---|---|---|---|---|---|")

    def baseline(self, name, server="llama-server", options=()):
        if not (path := self.folder / f"{name}.json").exists():
            with servers.running(server, options=options) as url:
                verify(url, "--save", path)
        return path

    def measure(self, baseline, options=(), server="llama-server", loaded=False):
        with servers.running(server, options=options) as url, busy(url) if loaded else contextlib.nullcontext():
            return verify(url, "--baseline", baseline)

    def row(self, change, expected, *reports):
        """`expected` is None where no verdict is promised."""
        self.right &= expected is None or all(
            (one["verdict"], one["layers"]) == ("different" if expected else "same", expected) for one in reports
        )
        verdicts = [one["verdict"] for one in reports]
        counted = [f"`{one}`" + f" in {verdicts.count(one)} of {len(reports)}" * (len(reports) > 1) for one in verdicts]
        weights = [one["evidence"]["weights"] for one in reports]
        cells = [
            change,
            ", ".join(dict.fromkeys(counted)),
            ", ".join(dict.fromkeys(f"`{layer}`" for one in reports for layer in one["layers"])),
            *(span([one[name] for one in weights], ".2g") for name in ("distance", "threshold")),
            span([one["seconds"] for one in reports], ".0f"),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)

    def plant(self, change, expected, options=(), server="llama-server", baseline=None):
        self.row(change, expected, self.measure(baseline or self.baseline("llama"), options, server))


def span(values, form):
    known = [value for value in values if value is not None]
    return " to ".join(dict.fromkeys(format(value, form) for value in (min(known), max(known)))) if known else ""


def honest(table):
    runs = itertools.islice(itertools.cycle(itertools.product((False, True), SETTINGS)), HONEST_RUNS)
    reports = [table.measure(table.baseline("llama"), options.split(), loaded=loaded) for loaded, options in runs]
    table.row("none: restarted, other threads and batch sizes, idle or under load", [], *reports)


def planted(table):
    template = json.loads((servers.MODELS / "smol/tokenizer_config.json").read_text())["chat_template"]
    (other := table.folder / "other.jinja").write_text(template.replace("a helpful AI", "an AI"))
    table.plant("8-bit quantization (Q8_0)", ["weights"], ["-m", servers.quantized("Q8_0")])
    table.plant("4-bit quantization (Q4_0)", ["weights"], ["-m", servers.quantized("Q4_0")])
    table.plant("the base model in place of the instruct one", ["weights"], ["-m", servers.base_model()])
    table.plant("another default system prompt", ["template"], ["--chat-template-file", other])
    # llama-server strips one start token from a template when it adds its own, so this template writes two.
    (doubled := table.folder / "doubled.jinja").write_text("<|im_start|>" + template)
    table.plant("a doubled start token", ["template"], ["--chat-template-file", doubled, *START_TOKEN])
    (missing := table.folder / "missing.jinja").write_text(template.replace("<|im_start|>", "", 1))
    table.plant("a missing start token", ["template"], ["--chat-template-file", missing])
    table.plant("a hidden repetition penalty of 1.1", ["defaults"], ["--repeat-penalty", "1.1"])
    table.plant("the tool parser switched off", ["parsing"], ["--skip-chat-parsing"])
    table.plant("a quarter of the context", ["context"], ["-c", "512"])


def subtle(table):
    """Changes that a short chat with greedy decoding hardly shows."""
    results = templated(
        table, "results", "{% if message['content'] %}", "{% if message['content'] and message['role'] != 'tool' %}"
    )
    table.plant("the template drops tool results", ["template"], results)
    table.plant(
        "the template trims white space",
        ["template"],
        templated(table, "trim", "{{ message['content'] }}", "{{ message['content'] | trim }}"),
    )
    table.plant("the end token is ignored", ["defaults"], ["--ignore-eos"])
    table.plant("a hidden limit of 64 tokens", ["defaults"], ["-n", "64"])
    table.plant("other sampling values", ["defaults"], ["--temp", "1.5", "--top-k", "5"])
    table.plant("an 8-bit KV cache", ["weights"], ["-ctk", "q8_0", "-ctv", "q8_0", "-fa", "on"])
    table.plant("RoPE base 90,000 for 100,000", ["weights"], ["--rope-freq-base", "90000"])
    table.plant("RoPE scale 0.98", ["weights"], ["--rope-freq-scale", "0.98"])


def unforeseen(table):
    """These were first planted after the checks had been written."""
    table.plant("a line break as the end token", ["defaults"], ["--override-kv", "tokenizer.ggml.eos_token_id=int:198"])
    table.plant("DRY sampling on by default", ["defaults"], ["--dry-multiplier", "0.8"])
    epsilon = ["--override-kv", "llama.attention.layer_norm_rms_epsilon=float:0.0001"]
    table.plant("a ten times larger norm epsilon", None, epsilon)  # smaller than the smallest threshold
    table.plant(
        "the template keeps only 20 turns",
        ["template"],
        templated(table, "turns", "in messages %}", "in messages[-20:] %}"),
    )
    first = templated(table, "first", "in message['tool_calls'] %}", "in message['tool_calls'][:1] %}")
    table.plant("the template shows only the first of parallel calls", ["template"], first)


def templated(table, name, old, new):
    """The options for the model's own template with one change."""
    template = json.loads((servers.MODELS / "smol/tokenizer_config.json").read_text())["chat_template"]
    assert old in template
    (changed := table.folder / f"{name}.jinja").write_text(template.replace(old, new))
    return ["--chat-template-file", changed]


def vllm(table):
    table.plant("the same 32-bit weights on vLLM", [], server="vllm")
    table.plant("vLLM without its tool parser", ["parsing"], ["--no-enable-auto-tool-choice"], "vllm")
    table.plant("vLLM in bfloat16", ["weights"], ["--dtype", "bfloat16"], "vllm")


def bfloat16(table):
    """The reference has 16-bit logits, as most deployments on a GPU do."""
    baseline = table.baseline("bfloat16", "vllm", options := ["--dtype", "bfloat16"])
    # Smaller chunks of the prompt would be a harder test, but they crash vLLM on a CPU when a request has a seed.
    other = [*options, "--max-num-seqs", "2"]
    table.row("bfloat16 reference: other batches, under load", [], table.measure(baseline, other, "vllm", True))
    for kind, expected in (("BF16", None), ("Q8_0", None), ("Q4_0", ["weights"])):
        model = ["-m", servers.quantized(kind)]
        table.plant(f"bfloat16 reference: llama-server in {kind}", expected, model, baseline=baseline)


def main(names):
    groups = {group.__name__: group for group in (honest, planted, subtle, unforeseen, vllm, bfloat16)}
    with tempfile.TemporaryDirectory() as folder:
        table = Table(Path(folder))
        for name in names or groups:
            groups[name](table)
    return 0 if table.right else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
