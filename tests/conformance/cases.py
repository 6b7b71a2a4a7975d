import json
from pathlib import Path

import yaml

from tests.support.backend import chunk, sse

HERE = Path(__file__).parent


def _writes(upstream):
    if "body" in upstream:
        return [json.dumps(upstream["body"], ensure_ascii=False).encode()]
    writes = [write.encode() for write in upstream.get("writes", ())]
    for event in upstream.get("events", ()):
        if "repeat" in event:
            writes += _writes(event) * event["repeat"]
        else:
            event = chunk(**event) if "delta" in event else event
            writes.append(sse(event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)))
    return writes


def _case(written):
    case = {"dialect": "openai", "rules": [], "request": {}} | written
    if "capture" in case:
        capture = json.loads((HERE / f"captures/{case['capture']}.json").read_text())
        response = capture["response"]
        case |= {"name": case["capture"], "request": capture["request"]["body"] | {"model": "m"}}
        case["upstream"] = response | {"kind": response["headers"]["content-type"]}
    if case.get("path") == "/v1/completions":
        case["request"].setdefault("prompt", "Hi")
    upstream = case["upstream"]
    kind = upstream.get("kind", "application/json" if "body" in upstream else "text/event-stream")
    return case | {"writes": _writes(upstream), "status": upstream.get("status", 200), "kind": kind}


CASES = [
    _case(case) for file in sorted(HERE.glob("cases/*.yaml")) for case in yaml.load(file.read_text(), yaml.CSafeLoader)
]


def player(case, writes):
    """Plays one turn. `play.answered` lists the requests that were not refused."""

    async def play(request):
        upstream = case["upstream"]
        refusal = upstream.get("refuses")
        if refusal and refusal["holding"] in json.dumps(request.json):
            return await request.reply(refusal["body"], refusal["status"])
        if request.path.endswith(("/abort", "tokenize", "/apply-template")):
            return await request.reply({}, 404)
        play.answered.append(request.json)
        if len(play.answered) > 1 and (later := upstream.get("then")):
            answer = later[min(len(play.answered) - 2, len(later) - 1)]
            return await request.reply(b"".join(_writes(answer)), kind="text/event-stream")
        request.begin(case["status"], case["kind"])
        for write in writes:
            await request.write(write)
        if case["upstream"].get("end") == "cut":
            request.writer.close()
        else:
            request.end()
        return None

    play.answered = []
    return play
