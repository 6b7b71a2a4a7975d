"""What an exchange needs from a route: generation, a relayed route or a token count."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from samestream.config.schema import Settings
from samestream.core.conversation import FORGOTTEN
from samestream.core.errors import ApiError, as_api_error
from samestream.core.events import Delta, Ending
from samestream.core.jsonio import Object
from samestream.core.record import Record, new_id
from samestream.core.tasks import offload
from samestream.exchange.answer import Answer, AnswerJob
from samestream.exchange.client import Incoming
from samestream.journal.offline import RecordingQuery
from samestream.policy.fingerprint import fingerprint

if TYPE_CHECKING:
    from samestream.exchange.gateway import Gateway


@dataclass(slots=True)
class Parsed:
    """A well-formed request. `Record` explains the fields that it shares."""

    body: Any
    model: str
    backend_model: str  # the name that the backend gets
    rules: tuple[int, ...]
    settings: Settings
    resolved: Any = None
    sent: Any = None
    caller: str = ""
    preview: str = ""
    sampling: str = ""
    seed: int | None = None
    ruled: Object = field(default_factory=dict)
    text_rules: Object = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Conclusion:
    """The final form of an answer, for one client and its record."""

    error: ApiError | None = None
    data: bytes = b""  # the closing events of a stream, or the whole response
    deltas: Sequence[Delta] | None = None
    response: Any = None
    partial: Object | None = None  # with an error: the response up to the failure
    answer_hash: str = ""  # only for a complete answer that the same request should get again


class Operation(ABC):
    recorded = True
    reported = True  # the request appears in the metrics and in the request log
    streamed = False
    repeatable = False  # the same request should get the same answer, so the answer may be pinned
    falls_back = False
    referable = False  # later requests may refer to its answer
    keeps_output = True  # False if the output is not needed after it has been sent
    conversation = FORGOTTEN
    parsed: Parsed
    encode: Callable[[list[Any]], bytes]  # turns output into bytes of the stream
    keep_alive: Callable[[], bytes] | None = None
    _form: Object  # the canonical request that the fingerprint hashes

    def __init__(self, gateway: "Gateway", incoming: Incoming) -> None:
        self.gateway = gateway
        self.incoming = incoming
        self.id, self.started = new_id(), gateway.wall_clock()  # of the exchange

    @abstractmethod
    async def parse(self) -> Parsed:
        """Raises ApiError for a request that is too malformed to become an exchange."""

    async def fingerprints(self) -> tuple[str, str]:
        """The fingerprint, and the fingerprint before masking if an `ignore` rule applied."""
        return await offload(len(self.incoming.body), self._fingerprints) if self.recorded else ("", "")

    async def former_fingerprint(self) -> str:
        """The fingerprint that releases without fitting gave this request, or "" if it is the same."""
        return ""

    def _fingerprints(self) -> tuple[str, str]:
        self._form, _ = self._form_of(Record(self.id, resolved=self.parsed.resolved, sent=self.parsed.sent))
        return fingerprint(self._form), ""

    @abstractmethod
    def _form_of(self, recorded: Record) -> tuple[Object, bool]:
        """A recorded request's form under the current rules, and whether the recording was made under those rules."""

    def recording_query(self, digest: str) -> RecordingQuery:
        incoming, backend = self.incoming, self.parsed.settings.backend
        return RecordingQuery(incoming.path, digest, self._form, self._form_of, backend, incoming.key_name)

    @abstractmethod
    def replay(self, recording: Record) -> tuple[list[Any], Ending]:
        """The output and the ending of a recorded answer."""

    @abstractmethod
    def job(self, answer: Answer) -> AnswerJob:
        """The job that gets the answer from a backend."""

    def head(self, job: AnswerJob | None) -> tuple[int, str, dict[str, str]]:
        """The status, content type and further headers of a streamed response."""
        return 200, "text/event-stream", {}

    def conclude(self, output: list[Any], ending: Ending | None, begun: bool) -> Conclusion:
        """Never raises, so that every exchange is recorded. `begun`: the client has had the start of a stream."""
        try:
            return self._conclude(output, ending, begun)
        except Exception as error:
            return Conclusion(as_api_error(error))

    @abstractmethod
    def _conclude(self, output: list[Any], ending: Ending | None, begun: bool) -> Conclusion: ...
