"""The share of valid and of right tool calls from a real model, directly and through the proxy.

Usage: python -m bench.turns smollm3|xinference [TASKS]

The tasks are a seeded sample of the Berkeley Function Calling Leaderboard's `simple_python`, with its own answers.
Each request offers one strict tool and demands a call. The data is read from the bfcl-eval package.
"""

import json
import random
import re
import sys
import tempfile
import urllib.error
import zipfile
from collections import Counter

import jsonschema_rs

from tests.live import servers
from tests.live.conftest import proxied
from tests.support.proxy import command

TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
COLUMNS = ("valid", "right", "token limit", "error", "invalid", "extra requests")


def tasks(count):
    def download(folder):
        servers.run(sys.executable, "-m", "pip", "download", "-q", "--no-deps", "bfcl-eval", "-d", folder)

    with zipfile.ZipFile(next(servers.once("bfcl", download).glob("*.whl"))) as wheel:
        names = sorted((name for name in wheel.namelist() if name.endswith("simple_python.json")), key=len)
        questions, answers = ([json.loads(line) for line in wheel.read(name).splitlines()] for name in names)
    return random.Random(1).sample(list(zip(questions, answers, strict=True)), count)


def request_of(question, model, most):
    written = json.dumps(question["function"][0])
    function = json.loads(re.sub(r'"type": "(\w+)"', lambda kind: f'"type": "{TYPES.get(kind[1], kind[1])}"', written))
    function |= {"name": function["name"].replace(".", "_"), "strict": True}
    return {
        "model": model,
        "messages": question["question"][0],
        "tools": [{"type": "function", "function": function}],
        "tool_choice": "required",
        "temperature": 0,
        "max_tokens": most,
        "chat_template_kwargs": {"enable_thinking": False},
    }


def is_right(arguments, accepted):
    """Each argument has one of its accepted values. An empty string among those means that it may be left out."""

    def plain(value):
        return value.lower().replace(" ", "") if isinstance(value, str) else value

    return all(plain(arguments.get(name, "")) in map(plain, values) for name, values in accepted.items())


def judge(url, request, accepted):
    function = request["tools"][0]["function"]
    try:
        choice = servers.call(f"{url}/v1/chat/completions", request)["choices"][0]
    except urllib.error.HTTPError:
        return ["error"]
    try:
        called = choice["message"]["tool_calls"][0]["function"]
        arguments = json.loads(called["arguments"])
    except (KeyError, IndexError, TypeError, ValueError):
        return ["token limit" if choice["finish_reason"] == "length" else "invalid"]
    if called["name"] != function["name"] or not jsonschema_rs.is_valid(function["parameters"], arguments):
        return ["invalid"]
    return ["valid", "right"] if is_right(arguments, accepted) else ["valid"]


def main(server, count="20"):
    counts = {"direct": Counter(), "proxy": Counter()}
    running = servers.running_smollm3() if server == "smollm3" else servers.running(server)
    with running as direct, tempfile.TemporaryDirectory() as folder:
        model = servers.call(f"{direct}/v1/models")["data"][0]["id"]
        with proxied("--upstream", direct, "--journal", f"{folder}/journal.db") as proxy:
            for question, answer in tasks(int(count)):
                (accepted,) = answer["ground_truth"][0].values()
                for way, url in (("direct", direct), ("proxy", proxy)):
                    counts[way].update(judge(url, request_of(question, model, 200), accepted))
        records = map(json.loads, command("log", "export", "--journal", f"{folder}/journal.db").stdout.splitlines())
        counts["proxy"]["extra requests"] = sum(len(record["attempts"][1:]) for record in records)
    for way, counted in counts.items():
        print(way, *(f"{name} {counted[name]}" for name in COLUMNS), sep=", ")


if __name__ == "__main__":
    main(*sys.argv[1:])
