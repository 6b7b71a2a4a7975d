"""Gives a generated answer its final form, for the client and for the record."""

import functools

from samestream.apis import openai
from samestream.apis.base import Encoder
from samestream.core import jsonio
from samestream.core.choices import answer_hash, gather, prompt_text
from samestream.core.errors import as_api_error
from samestream.core.events import Deltas
from samestream.core.jsonio import Object
from samestream.core.messages import title_of
from samestream.exchange.answer import Answer
from samestream.exchange.finish import Conclusion
from samestream.exchange.opening import Exchange
from samestream.exchange.reading import Generation, is_repeatable
from samestream.exchange.sinks import Sink

_PREVIEW = 80


def conclude(generation: Generation, encoder: Encoder, exchange: Exchange, answer: Answer, sink: Sink) -> Conclusion:
    output = sink.output
    ending = answer.ending
    choices = gather(Deltas(output).joined() + ending.finishes)
    error = ending.error
    deltas = Deltas(output + ending.finishes)

    # The journal keeps every answer in OpenAI's protocol.
    api = generation.api
    plain = generation.encoder(exchange, openai.BY_KIND[api.kind]) if api.translate else encoder
    response = plain.whole(choices, ending.usage) if choices else None
    kept = functools.partial(Conclusion, deltas=deltas, response=response, preview=_preview(generation, response))
    if error and error.cancelled:
        return kept(error)
    digest = (
        answer_hash(choices)
        if not error and exchange.identity.fingerprint and is_repeatable(generation.plan.request)
        else ""
    )

    if generation.request.stream and (exchange.client.begun or not error):
        try:
            return kept(error, encoder.end(ending), answer_hash=digest)
        except Exception as problem:
            error = as_api_error(problem)
            return kept(error, encoder.failure(error))
    whole = encoder.whole(choices, ending.usage) if choices and api.translate else response
    if error:
        # This is the only way for a client that does not stream to get the text before the failure.
        return kept(error.replace(partial=whole))
    return kept(None, jsonio.dumps(whole), answer_hash=digest)


def _preview(generation: Generation, response: Object | None) -> str:
    request = generation.request
    if request.kind != "chat":
        text = prompt_text(request.params, response)
        # Prompts that are scored often begin alike, and differ in their last words.
        return text[-_PREVIEW:] if request.params.get("echo") else text[:_PREVIEW]
    answer = response["choices"][0].get("message", {}) if response else {}
    return title_of(request.input, answer)[:_PREVIEW]
