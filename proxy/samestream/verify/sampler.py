"""Asks a deployment for its rendered prompts and its log-probabilities.

Every request is greedy and has the penalties switched off in the dialect's own spelling. So it makes no difference
whether a server reports its log-probabilities before or after temperature and penalties.
"""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from samestream.core.errors import ApiError
from samestream.core.jsonio import NO_PROBABILITY, Object, listed
from samestream.core.record import Record
from samestream.core.text import one_line
from samestream.diff.answers import ScoredToken, first_choice
from samestream.exchange.local import OWN
from samestream.upstream.rendering import Renderer
from samestream.upstream.tokenizer import RemoteTokenizer
from samestream.verify.baseline import BaselineAnswer, Position, Sample
from samestream.verify.deployment import UNFITTED, Deployment
from samestream.verify.layers import equal_prompts, hides_date
from samestream.verify.prompts import chat
from samestream.verify.weights import shared_positions

_START_TOKEN = re.compile(r"<[^<>\s]+>|\[[A-Za-z]+\]")
_TOP = 5  # the most that TGI and OpenAI's completions route give
_REFUSALS = (400, 413, 422, 500, 501)  # a template's own exception is a 500 on several servers


class Sampler:
    """Samples one model. The methods raise ApiError if the deployment is unavailable."""

    def __init__(self, deployment: Deployment, tokens: int) -> None:
        """`tokens` is the length of each answer."""
        self._deployment = deployment
        self._backend = deployment.gateway.backends[OWN]
        self._model = deployment.model
        self._dialect = deployment.dialect
        self._tokens = tokens
        self._tokenizer = RemoteTokenizer(self._backend, self._dialect, {}, self._model, "verify")
        self._logprobs = True
        self._known_good = chat("Hi")

    async def ask(self, body: Object, headers: Mapping[str, str] = UNFITTED) -> Record:
        """The record of an answer or of a refusal. A 500 is a refusal only if it repeats while other requests work."""
        record = await self._ask_once(body, headers)
        if record.status >= 500:
            if (await self._ask_once(self._known_good | {"max_tokens": 1}, headers)).status >= 500:
                raise record.failure()
            record = await self._ask_once(body, headers)
        if not record.error and "prompt" in body and "messages" in self._known_good:
            self._known_good = {"prompt": "Hi"}  # the model may have no chat template
        return record

    async def _ask_once(self, body: Object, headers: Mapping[str, str]) -> Record:
        record = await self._deployment.ask({"temperature": 0, "max_tokens": self._tokens} | body, headers)
        no_route = "prompt" in body and record.status in (404, 405)
        if record.error and record.error["status"] not in _REFUSALS and not no_route:
            raise record.failure()
        return record

    async def generate(self, request: Object) -> Record:
        wanted = {"logprobs": _TOP} if "prompt" in request else {"logprobs": True, "top_logprobs": _TOP}
        record = await self.ask(request | wanted if self._logprobs else request)
        if self._logprobs and record.error and record.error["code"] != "context_length_exceeded":
            record = await self.ask(request)
            self._logprobs = bool(record.error) or "prompt" in request or "tools" in request
        return record

    async def sample(self, name: str, request: Object) -> Sample:
        record = await self.generate(request)
        if error := record.error:
            too_long = error["code"] == "context_length_exceeded" or error["status"] == 413
            return Sample(name=name, request=request, refusal=one_line(error["message"]), too_long=too_long)
        count = record.usage and record.usage["prompt_tokens"]
        ids = await self._token_ids(request)
        return Sample(
            name=name,
            request=request,
            prompt=await self._rendered(request),
            token_ids=ids if ids and count in (None, len(ids)) else None,
            prompt_tokens=count or None,
            answer=self.answer_in(record),
        )

    async def sample_like(self, reference: Sample) -> Sample:
        """Samples the reference's request.

        The result has an answer only if the model saw exactly the same prompt tokens as the reference.
        """
        own = await self.sample(reference.name, reference.request)
        if not reference.answer or own.too_long:
            return own
        answer = own.answer
        ids = own.token_ids
        may_hide_date = "messages" in reference.request and hides_date(reference, own)
        if own.refusal or not equal_prompts(reference, own):
            answer = await self._answer_to_raw(reference)
            ids = reference.token_ids
            may_hide_date = False
        if answer and len(shared := shared_positions(reference.answer, answer)) < len(answer.positions):
            scored = await self._score(reference, ids)
            if len(scored) > len(shared):
                kept = [(one[0], other[1]) for one, other in shared]
                answer = BaselineAnswer(text=answer.text, positions=kept + scored[len(kept) : self._tokens])
        return own.model_copy(update={"answer": answer, "may_hide_date": may_hide_date})

    async def shape(self, name: str, request: Object) -> Sample:
        """What the template makes of a conversation. Only a server that cannot show its prompts generates a token."""
        if prompt := await self._rendered(request):
            ids = await self._token_ids(request)
            return Sample(name=name, request=request, prompt=prompt, prompt_tokens=len(ids) if ids else None)
        record = await self.ask(request | {"max_tokens": 1})
        if record.error:
            too_long = record.error["code"] == "context_length_exceeded"
            return Sample(name=name, request=request, refusal=one_line(record.error["message"]), too_long=too_long)
        return Sample(name=name, request=request, prompt_tokens=record.usage["prompt_tokens"] if record.usage else None)

    def answer_in(self, record: Record) -> BaselineAnswer | None:
        if record.error:
            return None
        choice = first_choice(record)
        text = choice.reasoning + choice.content + choice.written_calls
        return BaselineAnswer(text=text, positions=self._positions(choice.tokens), stopped=choice.finish == "stop")

    def _positions(self, tokens: Sequence[ScoredToken]) -> list[Position]:
        """A token without text is part of a character, and only some servers list those."""
        spelling = str.maketrans(self._dialect.pack.token_spelling)
        return [(token.text.translate(spelling), _top(token)) for token in tokens if token.text]

    async def _rendered(self, request: Object) -> str | None:
        if "prompt" in request:
            return request["prompt"] if isinstance(request["prompt"], str) else None
        if self._dialect.pack.render:
            with contextlib.suppress(ApiError):  # a gateway may forbid the route
                return await Renderer(self._backend, self._dialect, {}, self._model).render(request)
        return None

    async def _token_ids(self, request: Object) -> list[int] | None:
        with contextlib.suppress(ApiError):  # the server may have no tokenizer route
            tokenizer = self._tokenizer
            tokens = await (tokenizer.encode(request["prompt"]) if "prompt" in request else tokenizer.chat(request))
            return listed([one.get("id") if isinstance(one, dict) else one for one in tokens], int)
        return None

    async def _answer_to_raw(self, reference: Sample) -> BaselineAnswer | None:
        takes_ids = self._dialect.pack.tokenizer.takes_ids
        if not (prompt := reference.token_ids if takes_ids and reference.token_ids else await self._as_text(reference)):
            return None
        record = await self.generate({"prompt": prompt})
        counted = record.usage and record.usage["prompt_tokens"]
        return self.answer_in(record) if counted and counted == reference.prompt_tokens else None

    async def _as_text(self, reference: Sample) -> str | None:
        """The rendered prompt for a route that takes text. Its start token is left out if the route adds one."""
        prompt = reference.prompt
        start = _START_TOKEN.match(prompt or "")
        if prompt and start and reference.prompt_tokens:
            with contextlib.suppress(ApiError):
                if len(await self._tokenizer.encode(prompt)) == reference.prompt_tokens + 1:
                    return prompt[start.end() :]
        return prompt

    async def _score(self, reference: Sample, prompt_ids: list[int] | None) -> list[Position]:
        """The positions of the reference's whole answer, if this server can score given text."""
        pack = self._dialect.pack
        if not (reference.answer and reference.answer.positions and prompt_ids):
            return []
        text = "".join(token for token, _ in reference.answer.positions)
        with contextlib.suppress(ApiError):
            if route := pack.tokenizer.score:
                scored = await self._tokenizer.ask(route, {route.field: f"{await self._as_text(reference)}{text}"})
                return _ending_in(text, listed(scored, dict), len(prompt_ids))
            if pack.scores_prompts and pack.tokenizer.takes_ids:
                start = len(await self._tokenizer.encode(""))
                ids = prompt_ids + (await self._tokenizer.encode(text))[start:]
                record = await self.ask({"prompt": ids, "echo": True, "logprobs": _TOP, "max_tokens": 1})
                return self._positions(first_choice(record).tokens[len(prompt_ids) : len(ids)])
        return []


def _top(token: ScoredToken) -> list[float]:
    """The top log-probabilities, or [] if some are missing.

    In a completion's list, tokens with the same text overwrite each other, and sampling filters can remove the rest.
    """
    top = [round(value, 6) for value in token.top[:_TOP]]
    return top if len(top) == _TOP and top[-1] > NO_PROBABILITY else []


def _ending_in(text: str, scored: list[dict[str, Any]], prompt_tokens: int) -> list[Position]:
    """TGI gives only each token's own log-probability. In a greedy answer, that is also the top value."""
    answer = [(str(one.get("text")), listed([one.get("logprob")], float)) for one in scored[prompt_tokens:]]
    return answer if "".join(token for token, _ in answer) == text else []
