"""Sends a separate request for each choice, if a server ignores `n` or takes only one prompt."""

from samestream.config.dialect_pack import DialectPack
from samestream.core.jsonio import Object
from samestream.core.request import Request

_SEEDS = 2**31  # every server accepts seeds below this


def count_requests(request: Request, dialect: DialectPack) -> int:
    prompts = 1 if request.kind == "chat" else len(request.prompts)
    needed = (request.n > 1 and "n" in dialect.ignores) or (prompts > 1 and dialect.single_prompt)
    return request.n * prompts if needed else 1


def single_choice(request: Request, index: int) -> Request:
    """Choices are numbered prompt by prompt. Choice k of a prompt, counted from 0, gets the seed plus k."""
    changes: Object = {"n": None}
    prompt, number = divmod(index, request.n)
    if request.kind != "chat":
        chosen = request.prompts[prompt]
        changes["prompt"] = chosen if isinstance(chosen, str) else [chosen]
    if number and request.params.get("seed", -1) >= 0:  # a negative seed means a random seed
        changes["seed"] = (int(request.params["seed"]) + number) % _SEEDS
    return request.with_params(changes)
