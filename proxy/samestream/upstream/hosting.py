"""What Hugging Face's hosting adds to any protocol: addresses of Spaces, sleep, and routing between providers."""

import contextlib
import logging
import os
import re
from collections.abc import Mapping

from samestream.config.schema import SPACES, BackendConfig, Timeouts
from samestream.core import jsonio
from samestream.core.errors import ApiError
from samestream.core.log import log
from samestream.upstream.call import Message
from samestream.upstream.credentials import is_hub_token
from samestream.upstream.fetch import fetch_from
from samestream.upstream.replica import Replica

_HOSTED = re.compile(r"https://([^/]+\.(hf\.space|endpoints\.huggingface\.cloud)|router\.huggingface\.co)(/|$)")
_WAKE_SECONDS = 600
_ANY_PROVIDER = ("", "fastest", "cheapest", "preferred")
_DOWN = ("PAUSED", "STOPPED", "RUNTIME_ERROR", "BUILD_ERROR", "CONFIG_ERROR", "NO_APP_FILE")
_LONGEST_HUB_ANSWER = 1 << 24
_STARTING = re.compile(rb"(?i)\b(loading|starting|initiali[sz]ing|waking|sleeping|building|scal(ed|ing)|not ready)")
_FAILED = re.compile(rb"(?i)fail|crash|exception|in error|out of memory")
# The only words in Hugging Face's own error when no server is running behind it.
_STATUS_WORDS = re.compile(rb"(?i)50[23]|service|temporarily|unavailable|bad|gateway|error|code|message|detail|[\W_]")


def address_of(url: str) -> str:
    """The address to use until the hub has located a Space, or DNS has resolved a name's replicas."""
    if not url.startswith(SPACES):
        return url.removeprefix("dns+")
    return f"https://{re.sub(r'[/_.]', '-', url.removeprefix(SPACES).lower())}.hf.space"


def _tells_no_failure(body: bytes) -> bool:
    """Whether an error body fits a model that is starting.

    A running server says what failed, while the platform in front only repeats the status or shows a web page.
    """
    bare = not _STATUS_WORDS.sub(b"", body) or body.lstrip().startswith(b"<")
    return bool(bare or _STARTING.search(body)) and not _FAILED.search(body)


class Hosting:
    timeouts: Timeouts  # for the hub

    def __init__(self, own: BackendConfig) -> None:
        first = address_of(own.url[0])
        self.space = own.url[0].removeprefix(SPACES) if own.url[0].startswith(SPACES) else None
        self.is_space = first.endswith(".hf.space")
        self.sleeps = bool(_HOSTED.match(first) or own.wake_timeout)
        self.wake_timeout = _WAKE_SECONDS if own.wake_timeout is None else own.wake_timeout
        self._routed = first.startswith("https://router.huggingface.co") and "/models/" not in first
        self._hub_headers = {"authorization": f"Bearer {own.api_key}"} if is_hub_token(own.api_key) else {}
        self._stage: str | None = None  # the Space's stage, as the hub last reported it
        self._warned: set[str] = set()

    async def is_waking(self, status: int, headers: Mapping[str, str], body: bytes) -> bool:
        """Whether a response means that the model is starting. Raises ApiError if the Space cannot be woken."""
        if status in (200, 206):  # a Space shows a web page while it starts
            return self.is_space and "text/html" in headers.get("content-type", "")
        if status >= 500 and self.space:
            before = self._stage
            await self.locate_space()
            if self._stage:
                running = before == self._stage == "RUNNING"
                return status in (502, 503) and (not running or bool(_STARTING.search(body[:2000])))
        if status not in (502, 503) or b"paused" in body[:2000]:
            return False
        # The router never sleeps itself, so its failures are those of a provider.
        can_sleep = self.sleeps and not self._routed
        return b'"estimated_time"' in body[:2000] or (can_sleep and _tells_no_failure(body[:2000]))

    async def locate_space(self) -> str | None:
        """The Space's address, or None if the hub does not answer. Raises ApiError if the Space cannot be woken."""
        hub = Replica(os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/"))
        self._stage = None
        try:
            asking = Message("GET", f"/api/spaces/{self.space}", self._hub_headers)
            answer = await fetch_from(hub, asking, self.timeouts, _LONGEST_HUB_ANSWER)
        except ApiError:
            return None
        finally:
            hub.idle.close()
        if answer.status in (401, 404):
            message = f"Hugging Face shows no Space {self.space}; if it is private, set HF_TOKEN"
            raise ApiError(502, message, "backend_unreachable")
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
            described = jsonio.loads(answer.body)
            if (stage := described.get("runtime", {}).get("stage")) in _DOWN:
                raise ApiError(503, f"the Space {self.space} is {stage}; only its owner can start it", "backend_paused")
            self._stage = stage
            return str(described["host"]).rstrip("/")
        return None

    def check_model(self, model: str) -> None:
        if (
            self._routed
            and model.partition(":")[2] in _ANY_PROVIDER
            and model not in self._warned
            and len(self._warned) < 100
        ):
            self._warned.add(model)
            advice = "so its answers may come from different ones; name it as MODEL:PROVIDER"
            log(logging.WARNING, f"a router model names no provider, {advice}", model=model[:200])
