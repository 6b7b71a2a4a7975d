"""Counts a request's input tokens. Counts are recorded, so that they can be given offline too."""

from typing import Any

from samestream.apis import responses
from samestream.apis.base import Api
from samestream.core import jsonio
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError
from samestream.core.events import Ending
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.exchange.answer import Answer, AnswerJob
from samestream.exchange.client import Incoming
from samestream.exchange.gateway import Gateway
from samestream.exchange.generation import Generation
from samestream.exchange.operation import Conclusion, Operation, Parsed
from samestream.policy.fingerprint import masked, relay_form
from samestream.upstream.attempts import Attempts
from samestream.upstream.tokenizer import RemoteTokenizer


class TokenCount(Operation):
    """Counts a request's tokens. The output is a single item, the response."""

    def __init__(self, gateway: Gateway, incoming: Incoming, api: Api) -> None:
        super().__init__(gateway, incoming)
        self.chat = Generation(gateway, incoming, api)

    async def parse(self) -> Parsed:
        self.parsed = await self.chat.parse()
        self.parsed.sampling, self.parsed.ignored = "", []  # nothing is generated
        return self.parsed

    def _form_of(self, recorded: Record) -> tuple[Object, bool]:
        form = relay_form(self.incoming.path, recorded.resolved, self.gateway.common)
        return masked(form, self.parsed.settings.ignore), False

    def replay(self, recording: Record) -> tuple[list[Any], Ending]:
        return ([], Ending(error=recording.failure())) if recording.error else ([recording.response], Ending())

    def job(self, answer: Answer) -> AnswerJob:
        return _CountJob(answer, self.chat)

    def _conclude(self, output: list[Any], ending: Ending | None, begun: bool) -> Conclusion:
        response = output[0] if output else None
        return Conclusion(ending.error if ending else None, jsonio.dumps(response), response=response)


class _CountJob(AnswerJob):
    def __init__(self, answer: Answer, chat: Generation) -> None:
        super().__init__(answer)
        self._chat = chat

    async def begin(self, attempts: Attempts) -> None:
        plan, client = self._chat.plan, self._chat.incoming.headers
        dialect = await attempts.backend.identify(client)
        self.dialect = dialect.name
        if not dialect.pack.tokenizer.chat:
            message = f"tokens cannot be counted: the dialect `{dialect.name}` has no route for counting chat tokens"
            raise ApiError(400, message, "count_unsupported")
        if plan.settings.images:
            await self._chat.gateway.equalize_images(plan.request, plan.settings.images)
        fitted = await attempts.backend.templates.fit(plan, dialect, client, len(self._chat.incoming.body))
        self._params, self.fitted = fitted.plan.request.params, fitted.changes
        self._tokenizer = RemoteTokenizer(attempts.backend, dialect, client, plan.request.model, "count_tokens")

    async def send(self, new_connection: bool) -> Ending:
        count = await self._tokenizer.count_chat(self._params)
        kind = {"object": "response.input_tokens"} if self._chat.incoming.path == responses.COUNT_PATH else {}
        self.answer.publish([kind | {"input_tokens": count}], monotonic())
        return Ending()
