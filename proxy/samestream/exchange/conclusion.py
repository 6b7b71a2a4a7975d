"""Gives a generated answer its final form, for the client and for the record."""

from samestream.apis import openai
from samestream.apis.base import Encoder
from samestream.core import jsonio
from samestream.core.answer import answer_hash, gather
from samestream.core.errors import as_api_error
from samestream.core.events import Deltas, Ending, Output
from samestream.exchange.finish import Conclusion, Exchange
from samestream.exchange.reading import Generation, is_repeatable


def conclude(
    exchange: Exchange, generation: Generation, encoder: Encoder, output: Output, ending: Ending
) -> Conclusion:
    """Never raises, so that every exchange is recorded."""
    try:
        return _conclude(exchange, generation, encoder, output, ending)
    except Exception as error:
        return Conclusion(as_api_error(error))


def _conclude(
    exchange: Exchange, generation: Generation, encoder: Encoder, output: Output, ending: Ending
) -> Conclusion:
    choices = gather(Deltas(output).joined() + ending.finishes)
    error = ending.error
    deltas = Deltas(output + ending.finishes)

    # The journal keeps every answer in OpenAI's protocol.
    api = generation.api
    plain = generation.encoder(exchange, openai.BY_KIND[api.kind]) if api.translate else encoder
    response = plain.whole(choices, ending.usage) if choices else None
    if error and error.cancelled:
        return Conclusion(error, b"", deltas, response)
    digest = answer_hash(choices) if not error and is_repeatable(generation.plan.request) else ""

    if generation.request.stream and (exchange.client.begun or not error):
        try:
            return Conclusion(error, encoder.end(ending), deltas, response, digest)
        except Exception as problem:
            error = as_api_error(problem)
            return Conclusion(error, encoder.failure(error), deltas, response)
    whole = encoder.whole(choices, ending.usage) if choices and api.translate else response
    if error:
        # This is the only way for a client that does not stream to get the text before the failure.
        return Conclusion(error.replace(partial=whole), b"", deltas, response)
    return Conclusion(None, jsonio.dumps(whole), deltas, response, digest)
