"""Asks a server to continue the text of an answer whose stream broke, or that died in its thinking."""

import asyncio
import contextlib
from dataclasses import replace

from samestream.core.errors import ApiError
from samestream.core.repair import Repair
from samestream.core.request import Request
from samestream.core.tasks import offload
from samestream.exchange.client import Incoming
from samestream.exchange.prepare import Prepared, encode
from samestream.exchange.steps import Step
from samestream.policy.plan import Plan
from samestream.stream.pipeline import Pipeline
from samestream.upstream.backend import Backend
from samestream.upstream.rendering import Renderer
from samestream.upstream.replica import Replica
from samestream.upstream.tokenizer import RemoteTokenizer

# These parameters make the answer depend on where generation began. A grammar does too, because it would restart.
_NEED_THE_START = ("echo", "suffix", "min_tokens", "best_of", "add_generation_prompt", "continue_final_message")
_GRAMMARS = ("grammar", "json_schema", "regex", "ebnf", "structured_outputs", "guided_")


async def carried_on(
    prepared: Prepared, step: Step, chunks: int, backend: Backend, replica: Replica, incoming: Incoming
) -> Prepared:
    """The request that goes on from where an earlier attempt ended, if this step and this replica allow that."""
    if step.dead_try:
        return await _thought_continued(prepared, step, step.dead_try, backend, replica, incoming)
    if step.pipeline and step.may_continue:
        return await _continued(prepared, step.pipeline, chunks, backend, replica, incoming)
    return prepared


def _may_continue(plan: Plan) -> bool:
    request = plan.request
    params = request.params
    if request.n > 1 or request.constrained or (request.stops and not plan.text.stops):
        return False
    if any(name in _NEED_THE_START or name.startswith(_GRAMMARS) for name in params):
        return False
    if request.kind == "chat":
        free = params.get("tool_choice", "auto") in ("auto", "none") and not plan.text.starts_in_reasoning
        return free and params["messages"][-1]["role"] != "assistant"
    # Without `max_tokens`, the server's default limit would start counting again at the continuation.
    return isinstance(params["prompt"], str) and "max_tokens" in params


async def _continued(
    prepared: Prepared, pipeline: Pipeline, chunks: int, backend: Backend, replica: Replica, incoming: Incoming
) -> Prepared:
    """The request that continues the answer so far. If that cannot be done exactly, the request stays as it is.

    The check runs on the replica that will get the request, because replicas may differ.
    `chunks` estimates the token count if the backend cannot tokenize.
    """
    plan = prepared.plan
    request = plan.request
    dialect = prepared.facts.dialect
    fields = dialect.pack.continues.get(request.kind)
    given = _text_to_continue(pipeline)
    if fields is None or not given or not _may_continue(plan):
        return prepared
    # Another model might write the continuation.
    if any(one.verified is False for one in backend.pool.replicas):
        return prepared
    if request.kind == "chat":
        longer = request.with_input([*request.input, {"role": "assistant", "content": given}]).with_params(fields)
    else:
        longer = request.with_input(request.input + given).with_params(fields)
    if request.kind == "chat" and dialect.pack.render:
        renderer = Renderer(backend, dialect, incoming.headers, request.model, replica=replica)
        if not await _renders_as_continuation(renderer, request, longer, given):
            return prepared

    used = chunks
    with contextlib.suppress(ApiError, TimeoutError):
        tokenizer = RemoteTokenizer(backend, dialect, incoming.headers, request.model, "resuming", replica)
        async with asyncio.timeout(backend.timeouts.connect):
            used = len(await tokenizer.encode(given)) - len(await tokenizer.encode(""))
    limit = request.params.get("max_tokens", -1)
    if 0 <= limit <= used:
        return prepared
    if limit > 0:
        longer = longer.with_params({"max_tokens": limit - used})
    outgoing = await offload(len(incoming.body), encode, plan._replace(request=longer), dialect)
    return prepared._replace(outgoing=outgoing, given=(len(given), used))


def _text_to_continue(pipeline: Pipeline) -> str:
    was_lifted = pipeline.notes.repairs & {Repair.lift_reasoning, Repair.lift_tool_calls}
    if was_lifted or pipeline.lacks_only_usage or not pipeline.received:
        return ""
    # Trailing white space is left for the model to write again. Templates trim it, and it belongs to the next token.
    return pipeline.received.plain_content().rstrip()


async def _renders_as_continuation(renderer: Renderer, request: Request, longer: Request, given: str) -> bool:
    """A template may add a thinking block to the turn, and a server's flag may close the turn."""
    try:
        before = await renderer.render(request.params)
        return before is not None and await renderer.render(longer.params) == before + given
    except ApiError:
        return False


async def _thought_continued(
    prepared: Prepared, step: Step, dead: Prepared, backend: Backend, replica: Replica, incoming: Incoming
) -> Prepared:
    """The request that closes a dead turn's thought and has the model go on. Without a way to, it stays as it is."""
    dialect = dead.facts.dialect
    request = dead.plan.request
    fields = dialect.pack.continues.get("chat")
    is_bound = request.constrained or request.params.get("tool_choice", "auto") not in ("auto", "none")
    if fields is None or not dialect.pack.render or is_bound or request.input[-1]["role"] == "assistant":
        return prepared
    tags = dead.plan.text.pack.reasoning
    thought = step.amendments.faulty_tries[-1].defect.text.strip()
    turn = {"role": "assistant", "content": f"{tags.open}\n{thought}\n{tags.close}\n\n"}
    limit = {"max_tokens": prepared.plan.request.params.get("max_tokens")}
    longer = request.with_input([*request.input, turn]).with_params(fields | limit)
    try:
        prompt = await Renderer(backend, dialect, incoming.headers, request.model, replica=replica).render(
            longer.params
        )
    except ApiError:
        return prepared
    # A template may drop the thought, or open another.
    if not prompt or not "".join(prompt.split()).endswith("".join(f"{thought}{tags.close}".split())):
        return prepared
    text = replace(dead.plan.text, starts_in_reasoning=False, after_defect="dead")
    plan = dead.plan._replace(request=longer, text=text)
    outgoing = await offload(len(incoming.body), encode, plan, dialect)
    known = {name: value for name, value in (dead.template or {}).items() if name != "opens"}
    return dead._replace(plan=plan, outgoing=outgoing, template=known, continues_thought=True)
