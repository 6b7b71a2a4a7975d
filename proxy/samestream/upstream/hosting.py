"""What Hugging Face's hosting adds to any protocol: addresses of Spaces, sleep, and routing between providers."""

import contextlib
import logging
import os
import re
import time
from collections.abc import Mapping

from samestream.config.schema import SPACES, BackendConfig, Timeouts
from samestream.core import jsonio
from samestream.core.errors import ApiError
from samestream.core.log import log
from samestream.upstream.call import Message
from samestream.upstream.connection import Origin
from samestream.upstream.fetch import fetch

_HOSTED = re.compile(r"https://([^/]+\.(hf\.space|endpoints\.huggingface\.cloud)|router\.huggingface\.co)(/|$)")
_WAKE_SECONDS = 600
_ANY_PROVIDER = ("", "fastest", "cheapest", "preferred")
_DOWN = ("PAUSED", "STOPPED", "RUNTIME_ERROR", "BUILD_ERROR", "CONFIG_ERROR", "NO_APP_FILE")
_LARGEST_CARD = 1 << 24


def address_of(url: str) -> str:
    """A Space's usual address, until the hub has been asked; any other URL as it is."""
    if not url.startswith(SPACES):
        return url
    return f"https://{re.sub(r'[/_.]', '-', url.removeprefix(SPACES).lower())}.hf.space"


class Hosting:
    def __init__(self, own: BackendConfig) -> None:
        first = address_of(own.url[0])
        self.space = own.url[0].removeprefix(SPACES) if own.url[0].startswith(SPACES) else None
        self.is_space = first.endswith(".hf.space")
        self._routed = first.startswith("https://router.huggingface.co") and "/models/" not in first
        self._own_patience = own.wake_timeout
        self.sleeps = bool(_HOSTED.match(first) or own.wake_timeout)
        self._warned: set[str] = set()

    def wait_before_retry(self, status: int, headers: Mapping[str, str], body: bytes, since: float) -> float | None:
        """Seconds, if this answer says that the model is waking and there is time left."""
        sleeps = self.sleeps or b'"estimated_time"' in body[:2000]
        holding_page = status in (200, 206) and "text/html" in headers.get("content-type", "") and self.is_space
        if not sleeps or not (status in (502, 503) or holding_page) or b"paused" in body[:2000]:
            return None
        waited = time.monotonic() - since
        left = (_WAKE_SECONDS if self._own_patience is None else self._own_patience) - waited
        return min(0.25 + waited / 4, 5, left) if left > 0 else None

    async def locate_space(self, headers: Mapping[str, str], timeouts: Timeouts) -> str | None:
        """The Space's address according to the hub, if that answers. Raises ApiError if it cannot wake."""
        hub = Origin(os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/"))
        try:
            answer = await fetch(hub, Message("GET", f"/api/spaces/{self.space}", headers), timeouts, _LARGEST_CARD)
        except ApiError:
            return None
        finally:
            hub.close()
        if answer.status in (401, 404):
            message = f"Hugging Face shows no Space {self.space}; if it is private, set HF_TOKEN"
            raise ApiError(502, message, "backend_unreachable")
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
            card = jsonio.loads(answer.body)
            if (stage := card.get("runtime", {}).get("stage")) in _DOWN:
                raise ApiError(503, f"the Space {self.space} is {stage}; only its owner can start it", "backend_paused")
            return str(card["host"]).rstrip("/")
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
