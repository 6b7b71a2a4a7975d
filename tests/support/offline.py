"""The proxy's synchronous core, without sockets."""

import functools
import itertools
import json
from dataclasses import dataclass

from hypothesis import strategies as st

from samestream.apis import openai
from samestream.config.load import Setup
from samestream.config.pack_files import load_packs
from samestream.config.schema import Config
from samestream.dialects.registry import dialect_named
from samestream.exchange.prepare import encode
from samestream.policy.fitting import fit
from samestream.policy.plan import Policy
from samestream.stream.pipeline import Pipeline
from tests.support.backend import DONE, chunk, sse, text
from tests.support.grammar import Answer, read_stream

HI = [{"role": "user", "content": "Hi"}]
PACKS = load_packs()


def tools(*names, **schemas):
    schemas = dict.fromkeys(names, {"type": "object"}) | schemas  # noqa: RUF024
    return [{"type": "function", "function": {"name": name, "parameters": one}} for name, one in schemas.items()]


def body_of(**fields):
    return {"model": "m"} | ({} if "prompt" in fields else {"messages": HI}) | fields


@functools.cache
def _policy(rules):
    return Policy(Setup(Config.model_validate({"rules": json.loads(rules)}), PACKS, None))


def plan_of(rules=(), headers=None, **fields):
    api = openai.COMPLETIONS if "prompt" in fields else openai.CHAT
    return _policy(json.dumps(rules)).plan(openai.parse(body_of(**fields), api.kind), api.path, headers or {})


def outgoing(dialect, card=None, **fields):
    plan = plan_of(**fields)
    chosen = dialect_named(dialect, PACKS).variant(plan.request.kind, card)
    return encode(fit(plan, chosen.pack, PACKS).plan, chosen)


@dataclass
class Normalized:
    writes: list  # one for each read, then the ending
    answer: Answer
    repairs: set
    flags: set


def parts_of(dialect="openai", rules=(), resumable=False, **fields):
    """The pipeline and the encoder for a streamed request, and its body."""
    body = body_of(stream=True, **fields)
    api = openai.COMPLETIONS if "prompt" in fields else openai.CHAT
    plan, chosen = plan_of(rules, **body), dialect_named(dialect, PACKS)
    plan = fit(plan, chosen.pack, PACKS).plan
    pipeline = Pipeline(chosen, encode(plan, chosen).expected, plan.text, 1 << 24, 0, resumable)
    return pipeline, api.encoder(openai.parse(body, api.kind), "1", 1, body), body


def normalize(reads, dialect="openai", **options):
    pipeline, encoder, body = parts_of(dialect, **options)
    writes = [encoder.encode(pipeline.feed(read)) for read in reads]
    tails, ending = pipeline.close()
    writes.append(encoder.encode(tails) + encoder.end(ending))
    return Normalized(writes, read_stream(b"".join(writes), body), pipeline.notes.repairs, pipeline.notes.flags)


def normalize_text(pieces, finish="stop", **options):
    ending = [chunk(finish=finish), DONE] if finish else []
    return normalize([sse(event) for event in (chunk({"role": "assistant"}), *map(text, pieces), *ending)], **options)


def however_cut(whole, **options):
    """The answer to a text, which must be the same whole, a character at a time and in threes."""
    cuts = [[whole], list(whole), [whole[at : at + 3] for at in range(0, len(whole), 3)]]
    first, *others = (normalize_text(pieces, **options).answer for pieces in cuts)
    assert others == [first, first]
    return first


def cut(data, whole):
    """At places that Hypothesis draws."""
    places = data.draw(st.sets(st.integers(0, len(whole)), max_size=30))
    return [whole[start:end] for start, end in itertools.pairwise(sorted({0, len(whole), *places}))]
