"""In-process exchanges, which a command or the proxy itself starts without a listening port."""

import contextlib
from collections.abc import AsyncIterator, Mapping

from samestream.apis.openai import BY_KIND
from samestream.config.load import Setup
from samestream.config.schema import Auth, BackendConfig, Pin, Rule
from samestream.core import jsonio
from samestream.core.record import Record
from samestream.core.request import Kind
from samestream.exchange.client import Discarding, Incoming, Responder
from samestream.exchange.exchange import generate
from samestream.exchange.gateway import Gateway

OWN = "own"  # the name of a backend that is being examined


def private(setup: Setup, changes: Mapping[str, object]) -> Setup:
    """For a proxy that only one command uses. It does not know the serving proxy's retention, so it prunes nothing."""
    config = setup.config.model_copy(update={"mode": "live", "pin": Pin(), "auth": Auth(), **changes})
    keeping = config.journal.model_copy(update={"max_age": None, "max_size": None})
    return setup._replace(config=config.model_copy(update={"journal": keeping}))


@contextlib.asynccontextmanager
async def local_proxy(
    setup: Setup, backends: dict[str, BackendConfig], rules: list[Rule], journal: str | None
) -> AsyncIterator[Gateway]:
    keeping = setup.config.journal.model_copy(update={"url": journal})
    backends = {name: own.model_copy(update={"fallback": None}) for name, own in backends.items()}
    changes = {"backends": backends, "rules": rules, "journal": keeping}
    gateway = Gateway(private(setup, changes)._replace(repeats_answers=True), "refuse")
    gateway.logs_exchanges = False
    try:
        yield gateway
    finally:
        await gateway.close()


async def ask(
    gateway: Gateway,
    kind: Kind,
    body: jsonio.Object,
    headers: Mapping[str, str],
    replay_of: Record | None = None,
    client: Responder | None = None,
) -> Record:
    """Raises ApiError only for a request that is too malformed to become an exchange."""
    api = BY_KIND[kind]
    incoming = Incoming("POST", api.path, jsonio.dumps(body), dict(headers), route=api.path)
    if replay_of:  # the key name lets `log delete --key` find the replay after the original is gone
        incoming.original = replay_of
        incoming.key_name = replay_of.key_name
    gateway.require_journal()
    return await generate(api, gateway, incoming, client or Discarding())
