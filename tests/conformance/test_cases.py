import json

import pytest

from tests.conformance.cases import CASES, player
from tests.support.rerun import assert_renormalizes


def check(expect, reply, answered):
    sent = answered[0] if answered else {}
    assert len(answered) == expect.get("requests", len(answered))
    assert all(words in json.dumps(sent["messages"]) for words in expect.get("shown", ()))
    answer, status = reply.answer, expect.get("status", 200)
    assert reply.status in (status if isinstance(status, list) else [status])
    for index, wanted in enumerate(expect.get("choices", [expect])):
        for key in wanted.keys() & {"content", "reasoning", "tool_calls", "finish_reason", "logprobs"}:
            got = answer.choices[index]
            if key == "tool_calls" and any(isinstance(call["arguments"], str) for call in wanted[key]):
                assert got.calls == [(call["name"], call["arguments"]) for call in wanted[key]]
            else:
                assert getattr(got, key) == wanted[key]
    if "usage" in expect:
        assert (answer.usage and {key: answer.usage[key] for key in expect["usage"]}) == expect["usage"]
    assert len(answer.content) <= expect.get("max_content", len(answer.content))
    assert bool(answer.error) == bool({"error", "error_code"} & expect.keys())
    if answer.error:
        assert expect.get("error", "") in answer.error["message"]
        assert answer.error["code"] == expect.get("error_code", answer.error["code"])
    assert all(needle.encode() in reply.data for needle in expect.get("contains", ()))
    assert {key: sent.get(key) for key in expect.get("sent", ())} == expect.get("sent", {})
    assert not sent.keys() & set(expect.get("not_sent", ()))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
async def test_case(case, backend, start):
    proxy = await start(main={"dialect": case["dialect"]}, rules=case["rules"])
    whole = b"".join(case["writes"])
    for writes in (case["writes"], [whole], [whole[at : at + 61] for at in range(0, len(whole), 61)]):
        backend.script = player(case, writes)
        reply = await proxy.ask(**case["request"])
        check(case["expect"], reply, backend.script.answered)
        record = proxy.record(reply)
        assert record.outcome == ("error" if reply.answer.error else "ok")
        if "refuses" not in case["upstream"]:
            assert whole.startswith(b"".join(record.every_attempt()[0].raw.pieces))
        assert_renormalizes(record, rules=case["rules"])
