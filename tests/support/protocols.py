"""Strict readers of Responses and Messages streams, and requests in those protocols."""

import itertools

from tests.support.backend import DONE, USAGE, chunk
from tests.support.grammar import strict

WEATHER = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
PIXEL = "data:image/png;base64,iVBORw0KGgo="


def call(index, name=None, arguments=""):
    named = {"id": f"call_{index}", "type": "function"} if name else {}
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return chunk({"tool_calls": [{"index": index, "function": function} | named]})


def ending(finish="stop"):
    return [chunk(finish=finish), chunk() | {"choices": [], "usage": USAGE}, DONE]


async def responses(proxy, headers=None, **fields):
    return await proxy.call("POST", "/v1/responses", json={"model": "m", "input": "Hi"} | fields, headers=headers)


async def messages(proxy, headers=None, path="/v1/messages", **fields):
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]} | fields
    return await proxy.call("POST", path, json=body, headers=headers)


def named_events(data):
    *blocks, rest = data.decode().split("\n\n")
    assert rest == ""
    events = []
    if blocks[0].startswith("event: response.") or blocks[-1] == "data: [DONE]":
        assert blocks.pop() == "data: [DONE]"
    for block in blocks:
        name, payload = block.splitlines()
        events.append(strict(payload.removeprefix("data: ").encode()))
        assert name == f"event: {events[-1]['type']}"
    return events


def _text_of(item):
    if "content" in item:
        return "".join(part.get("text", part.get("refusal")) for part in item["content"])
    return item.get("arguments", item.get("input"))


def read_response(data):
    """The final response, once its events have been found to add up to it."""
    first, *events, last = named_events(data)
    assert [event["sequence_number"] for event in (first, *events, last)] == list(range(len(events) + 2))
    response = last["response"]
    assert (first["type"], last["type"]) == ("response.created", f"response.{response['status']}")
    done, text, current = [], "", None
    for event in events:
        if event["type"] == "response.output_item.added":
            assert current is None and event["output_index"] == len(done)
            current, text = event["item"], ""
        elif event["type"] == "response.output_item.done":
            assert (event["item"]["id"], _text_of(event["item"])) == (current["id"], text)
            done, current = [*done, event["item"]], None
        elif "item_id" in event:
            assert (event["item_id"], event["output_index"]) == (current["id"], len(done))
            text += event.get("delta", "")
    assert response["output"][: len(done)] == done
    assert response["status"] == "failed" or (current is None and len(done) == len(response["output"]))
    return response


def read_message(data):
    """The blocks as (type, text), and the last event that is not a mere stop."""
    events = [event for event in named_events(data) if event["type"] != "ping"]
    assert events[0]["type"] == "message_start"
    failed = events[-1]["type"] == "error"
    assert failed or [event["type"] for event in events[-2:]] == ["message_delta", "message_stop"]
    blocks = []
    for index, group in itertools.groupby(events[1 : -1 if failed else -2], lambda event: event["index"]):
        start, *rest = group
        assert index == len(blocks) and start["type"] == "content_block_start"
        assert failed or rest[-1]["type"] == "content_block_stop"
        texts = (list(event["delta"].values())[1] for event in rest if "delta" in event)
        blocks.append((start["content_block"]["type"], "".join(texts)))
    return blocks, events[-1 if failed else -2]
