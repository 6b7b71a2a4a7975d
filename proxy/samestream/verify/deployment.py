"""The backend that a command examines."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from samestream.apis.models import language_models
from samestream.config.load import Setup
from samestream.config.packs import PLAIN_DIALECT
from samestream.config.schema import BackendConfig, Rule, Switches
from samestream.config.yamlfile import Document, suggestion
from samestream.core.errors import ApiError, UsageError
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.text import one_line
from samestream.dialects.dialect import Dialect
from samestream.exchange.gateway import Gateway
from samestream.exchange.local import OWN, ask, local_proxy
from samestream.upstream.hosting import address_of
from samestream.upstream.replica import Replica

DIRECT = {"x-doctor": "direct"}  # with this header, a request gets what a client without the proxy would get
UNFITTED = {"x-verify": "unfitted"}  # fitting would hide what a template does with a request
UNFITTED_RULE = Rule.model_validate({"match": {"header": UNFITTED}, "fit": False, "enforce": False})
_UNREPAIRED = {
    "sampling": "untouched",
    "repairs": dict.fromkeys(Switches.model_fields, False),
    "fit": False,
    "enforce": False,
}
_RULES = [
    Rule(backend=OWN),
    UNFITTED_RULE,
    Rule.model_validate({"match": {"header": DIRECT}, "backend": "direct"} | _UNREPAIRED),
]


def backend_at(url: str, dialect: str, api_key: str | None, setup: Setup) -> BackendConfig:
    if dialect not in (known := ["auto", *setup.packs.dialects]):
        raise UsageError(f"--dialect: `{dialect}` is not known; {suggestion(dialect, known)}")
    document = Document()
    document.override(("url",), url, "the backend's URL")
    document.override(("dialect",), dialect, "--dialect")
    document.override(("api_key",), api_key, "--api-key")
    return document.validate(BackendConfig)


class Deployment(NamedTuple):
    gateway: Gateway
    url: str
    dialect: Dialect
    model: str
    entry: Object  # the model's entry in the backend's model list

    async def ask(self, body: Object, headers: Mapping[str, str]) -> Record:
        """Sends a chat or a completion through the whole proxy, so that a probe sees what a client would."""
        return await ask(
            self.gateway, "completion" if "prompt" in body else "chat", {"model": self.model} | body, headers
        )


@contextlib.asynccontextmanager
async def examining(
    setup: Setup, own: BackendConfig, model: str | None, likely: str | None = None
) -> AsyncIterator[Deployment]:
    """Without `model`, uses `likely` if the backend lists it, or else the first model. Failures raise UsageError."""
    url = Replica(address_of(own.url[0])).url
    try:
        async with local_proxy(setup, {OWN: own}, [], None) as gateway:
            dialect = await gateway.backends[OWN].identify({})
            try:
                entries = await gateway.backends[OWN].list_models({})
            except ApiError:
                if not model:
                    raise
                entries = []  # a named model needs no list
        names = language_models(entries)
        if not (model := model or (likely if likely in names else next(iter(names), None))):
            raise UsageError(f"{url} lists no language model; load one, or name it with --model")
        # The plain dialect translates nothing, so it shows the server's own behaviour. Other protocols have no plain
        # dialect.
        is_plain = dialect.pack.protocol == setup.packs.dialects[PLAIN_DIALECT].protocol
        spoken = {OWN: dialect.name, "direct": PLAIN_DIALECT if is_plain else dialect.name}
        backends = {name: own.model_copy(update={"dialect": one, "retries": 1}) for name, one in spoken.items()}
        async with local_proxy(setup, backends, _RULES, None) as gateway:
            entry = next((one for one in entries if one["id"] == model), {})
            yield Deployment(gateway, url, dialect, model, entry)
    except ApiError as error:
        message = one_line(error.message, 500)
        raise UsageError(message if url in message else f"{url} answered {error.status}: {message}") from None
