"""Coverage-guided fuzzing of the parsers. Needs `pip install atheris`; run it from the repository's root.

python -m bench.fuzz sse|json|gradio|tool-text [libFuzzer's flags, such as -max_total_time=600]
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["samestream"]):
    from samestream.apis import openai
    from samestream.apis.body import read_body
    from samestream.config.schema import Limits
    from samestream.core import jsonio
    from samestream.core.errors import ApiError
    from samestream.dialects.decoder import Expected
    from samestream.dialects.registry import dialect_named
    from samestream.exchange.prepare import encode
    from samestream.policy.fingerprint import canonical
    from tests.conformance.cases import CASES
    from tests.repairs.test_packs import TOOLS, WRITTEN
    from tests.support.offline import PACKS, body_of, normalize, normalize_text, plan_of

MODELS = [*WRITTEN, "glm-4-9b", "deepseek-r1"]


def sse(data: bytes) -> None:
    """Any bytes give a lawful stream, and the same one however they are cut."""
    size = 1 + len(data) % 23
    whole = normalize([data], tools=TOOLS).answer
    cut = normalize([data[at : at + size] for at in range(0, len(data), size)], tools=TOOLS).answer
    assert (whole.content, whole.calls, bool(whole.error)) == (cut.content, cut.calls, bool(cut.error))


def request_json(data: bytes) -> None:
    """Any body is refused with an ApiError, or can be planned, hashed and spelled for every dialect."""
    with contextlib.suppress(ApiError):
        body = read_body(data, Limits())
        openai.parse(body, "completion" if "prompt" in body else "chat")
        if not {"rules", "headers"} & body.keys():  # the helper's own arguments
            plan = plan_of(**body)
            jsonio.dumps(canonical(plan.request, plan.settings, PACKS.common))
            for name in PACKS.dialects:
                with contextlib.suppress(ApiError):
                    jsonio.dumps(encode(plan, dialect_named(name, PACKS)).body)


def gradio(data: bytes) -> None:
    sent = {"read": {"output": 0, "diffs": len(data) % 5 > 0, "placeholders": ["", "..."]}}
    decoder = dialect_named("gradio", PACKS).decoder(
        Expected(True, len(data) % 2 == 0, "m", 1, sent=sent), set(), 1 << 20
    )
    deltas = decoder.feed(data) + decoder.close(False)
    assert all(type(delta.content) is type(delta.reasoning) is str for delta in deltas)


def tool_text(data: bytes) -> None:
    """Any text gives the same answer however it is cut, and lifted arguments are JSON."""
    text = data[1:].decode(errors="ignore")
    options = {
        "model": MODELS[sum(data[:1]) % len(MODELS)],
        "tools": TOOLS,
        "stop": ["\nUser:"] if len(data) % 2 else None,
    }
    size = 1 + len(data) % 7
    answer = normalize_text([text], **options).answer
    assert answer == normalize_text([text[at : at + size] for at in range(0, len(text), size)], **options).answer
    assert all(isinstance(call["arguments"], dict) for call in answer.tool_calls)


def gradio_job() -> bytes:
    chatbot = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": [{"text": "A"}], "metadata": None}]
    values = [chatbot, [["append", [1, "content", 0, "text"], " b"]], [["add", [2], ["q", "a"]], ["delete", [0], None]]]
    events = [{"msg": "process_generating", "success": True, "output": {"data": [value]}} for value in values]
    events.append(
        {"msg": "process_completed", "success": True, "output": {"data": ["A b"], "error": "GPU quota in 1:02:03"}}
    )
    return b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)


TARGETS = {
    "sse": (sse, [b"".join(case["writes"])[:1500] for case in CASES]),
    "json": (request_json, [json.dumps(body_of(**case["request"])).encode() for case in CASES]),
    "gradio": (gradio, [gradio_job()]),
    "tool-text": (tool_text, [bytes([number]) + text.encode() for number, text in enumerate(WRITTEN.values())]),
}

if __name__ == "__main__":
    target, seeds = TARGETS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], "-max_len=1500", *sys.argv[2:], corpus], target)
        atheris.Fuzz()
