import contextlib
import json

from hypothesis import given
from hypothesis import strategies as st

from samestream.apis import messages, openai, responses
from samestream.core.errors import ApiError
from samestream.core.events import Call, Delta, Ending
from samestream.core.request import Request
from tests.support.protocols import read_message, read_response

KEYS = """type role content text id call_id name namespace arguments input output tools tool_choice format schema source
data media_type url image_url tool_use_id input_schema thinking summary mode effort system instructions include"""
WORDS = """message user assistant text input_text input_image image base64 document content reasoning function_call
function_call_output custom_tool_call item_reference function custom namespace allowed_tools json_schema tool_use
tool_result thinking search_result tool any"""
VALUES = st.recursive(
    st.sampled_from([*WORDS.split(), None, True, 0, 1.5, ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=5),
    max_leaves=12,
)
TYPED = st.builds(
    lambda kind, rest: rest | {"type": kind},
    st.sampled_from(WORDS.split()),
    st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=4),
)
TURNS = st.lists(
    TYPED | st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant"]), "content": st.lists(TYPED)})
)


@given(TURNS, st.dictionaries(st.sampled_from(KEYS.split()), VALUES | TYPED | st.lists(TYPED, max_size=2), max_size=2))
def test_any_body_is_translated_or_refused(turns, fields):
    for api, name in ((responses.API, "input"), (messages.API, "messages")):
        for history in (turns, [{"role": "user", "content": "Hi"}]):
            body = {"model": "m", name: history} | fields
            with contextlib.suppress(ApiError):
                assert api.refers_to is None or isinstance(api.refers_to(body), dict)
                assert openai.parse(api.translate(body, {}).chat, "chat").params["messages"]


@st.composite
def interleaved(draw):
    """Deltas of two texts and some calls, in any order that keeps each one's own."""
    texts = {kind: draw(st.text(max_size=6)) for kind in ("content", "reasoning")}
    texts |= {index: json.dumps({"a": draw(st.text(max_size=3))}) for index in range(draw(st.integers(0, 3)))}
    left, deltas, begun = {key: value for key, value in texts.items() if value}, [], 0
    while left:
        key = draw(st.sampled_from([key for key in left if isinstance(key, str) or key <= begun]))
        size = draw(st.integers(1, 6))
        piece, left[key] = left[key][:size], left[key][size:]
        left = {key: value for key, value in left.items() if value}
        if isinstance(key, str):
            deltas.append(Delta(**{key: piece}))
        else:
            deltas.append(Delta(calls=[Call(key, *((f"c{key}", "f") if key == begun else (None, None)), piece)]))
            begun += key == begun
    return texts, deltas


@given(interleaved(), st.sampled_from(["stop", "length", None]))
def test_nothing_is_lost_however_it_is_interleaved(answer, finish):
    texts, deltas = answer
    ending = Ending([Delta(finish=finish)]) if finish else Ending(error=ApiError(502, "Broken"))

    def stream(api):
        encoder = api.encoder(Request("chat", "m", {"messages": []}), "0" * 24, 1, {})
        return b"".join([*(encoder.encode([delta]) for delta in deltas), encoder.keep_alive(), encoder.end(ending)])

    items = read_response(stream(responses.API))["output"]
    as_blocks = [(item["type"], item.get("arguments") or item["content"][0]["text"]) for item in items]
    for blocks, (text, thought, call) in (
        (as_blocks, ("message", "reasoning", "function_call")),
        (read_message(stream(messages.API))[0], ("text", "thinking", "tool_use")),
    ):
        joined = {name: "".join(said for kind, said in blocks if kind == name) for name in (text, thought)}
        calls = dict(enumerate(said for kind, said in blocks if kind == call))
        assert {"content": joined[text], "reasoning": joined[thought]} | calls == texts
