import base64
import json
import struct

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samestream.apis.embeddings import Base64Vectors, rewriter_for
from samestream.apis.relayed import TokenCounts
from samestream.core.errors import ApiError
from tests.support.offline import cut

vectors = st.lists(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), max_size=4), max_size=3)


def answer(vectors):
    return {"data": [{"object": "embedding", "embedding": one} for one in vectors], "model": '"embedding": [1]'}


def packed(vector):
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()


@given(vectors, st.sampled_from([None, 1]), st.booleans(), st.data())
def test_floats_become_base64_however_they_are_cut(vectors, indent, already, data):
    wanted, converter = answer(list(map(packed, vectors))), Base64Vectors()
    pieces = cut(data, json.dumps(wanted if already else answer(vectors), indent=indent).encode())
    assert json.loads(b"".join(converter.encode([piece]) for piece in pieces) + converter.end()) == wanted


async def test_only_a_client_that_asks_gets_base64(proxy, backend):
    backend.script = lambda request: request.reply(answer([[0.5, -2]]))
    for asked, vector in (("base64", packed([0.5, -2])), ("float", [0.5, -2])):
        reply = await proxy.call("POST", "/v1/embeddings", json={"model": "m", "input": "a", "encoding_format": asked})
        assert reply.json == answer([vector])


@given(st.integers(1, 9), st.integers(1, 9), st.booleans(), st.data())
def test_the_width_is_checked_before_any_byte_is_passed_on(width, wanted, as_text, data):
    vector = [0.5] * width
    whole = json.dumps(answer([packed(vector) if as_text else vector] * 2)).encode()
    checker = rewriter_for("/v1/embeddings", {"dimensions": wanted})
    passed = b""
    try:
        for piece in cut(data, whole):
            passed += checker.encode([piece])
    except ApiError:
        assert width != wanted and not passed
    else:
        assert width == wanted and passed + checker.end() == whole


def embed(proxy, **fields):
    return proxy.call("POST", "/v1/embeddings", json={"model": "m", "input": "a"} | fields)


async def test_nulls_are_not_sent(proxy, backend):
    backend.script = lambda request: request.reply(answer([[0.5]]))
    assert (await embed(proxy, encoding_format=None, dimensions=None)).json == answer([[0.5]])
    assert backend.posts[0].json == {"model": "m", "input": "a"}


async def test_too_long_an_input_is_the_clients_fault(proxy, backend):
    message = "input (900 tokens) is too large to process. increase the physical batch size (current batch size: 512)"
    backend.script = lambda request: request.reply({"error": {"code": 500, "message": message}}, 500)
    reply = await embed(proxy)
    assert (reply.status, reply.answer.error["code"]) == (400, "context_length_exceeded")


@pytest.mark.parametrize("refuses", [False, True])
async def test_a_wrong_width_is_refused_and_the_models_own_works(start, backend, refuses):
    async def script(request):
        if refuses and "dimensions" in request.json:
            await request.reply({"error": {"message": "Not Matryoshka; dimensions must be unset"}}, 400)
        else:
            await request.reply(answer([[0.5, 1, 2]]))

    backend.script = script
    for mode in ("live", "offline"):
        proxy = await start(mode=mode)
        async with openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="none") as client:
            assert (await client.embeddings.create(model="m", input="a", dimensions=3)).data[0].embedding == [0.5, 1, 2]
            with pytest.raises(openai.BadRequestError, match="`dimensions` is 2, but this model's vectors have 3"):
                await client.embeddings.create(model="m", input="a", dimensions=2)
        await proxy.stop()
    assert len(backend.posts) == (4 if refuses else 2)


@pytest.mark.parametrize("dimensions", [0, "64", 1.5, True])
async def test_a_width_must_be_a_count(proxy, backend, dimensions):
    reply = await embed(proxy, dimensions=dimensions)
    assert (reply.status, reply.answer.error["param"], backend.posts) == (400, "dimensions", [])


async def test_rules_apply_but_add_no_parameter_of_generation(start, backend):
    defaults = {"truncate_prompt_tokens": 512, "user": "rule", "max_tokens": 9, "seed": 42, "stop": ["a"]}
    proxy = await start(rules=[{"drop": "dimensions", "defaults": defaults, "force": {"normalize": True, "top_p": 1}}])
    backend.script = lambda request: request.reply(answer([[0.5]]))
    assert (await embed(proxy, dimensions=64, user="mine", normalize=False)).status == 200
    added = {"truncate_prompt_tokens": 512, "user": "mine", "normalize": True}
    assert backend.posts[0].json == {"model": "m", "input": "a"} | added


@pytest.mark.parametrize(("top_n", "order"), [(None, [1, 2, 0]), (0, [1, 2, 0]), (2, [1, 2]), (9, [1, 2, 0])])
@pytest.mark.parametrize("bare", [False, True])
async def test_rerank_results_are_sorted_and_cut(proxy, backend, top_n, order, bare):
    results = [{"index": at, "score" if bare else "relevance_score": one} for at, one in enumerate((-3, 0.9, 0.2))]
    backend.script = lambda request: request.reply(results if bare else {"id": "r", "results": results})
    reply = await proxy.call("POST", "/v1/rerank", json={"model": "m", "query": "q", "top_n": top_n})
    wanted = [results[at] for at in order]
    assert reply.json == (wanted if bare else {"id": "r", "results": wanted})
    assert proxy.record(reply).repairs == ["rank_results"]


@given(st.integers(1, 10**6), st.integers(1, 10**6), st.data())
def test_counts_are_found_however_the_answer_is_cut(prompt, output, data):
    one = {"text": '"prompt_tokens": 9', "meta_info": {"prompt_tokens": prompt, "completion_tokens": output}}
    counts = TokenCounts()
    for piece in filter(None, cut(data, json.dumps([one, one]).encode())):
        counts.feed(piece)
    assert (counts.usage()["prompt_tokens"], counts.usage()["completion_tokens"]) == (2 * prompt, 2 * output)
