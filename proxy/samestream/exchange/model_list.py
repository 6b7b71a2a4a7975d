"""The model list: every backend's models and the rules' aliases."""

import asyncio
import contextlib
from collections.abc import Mapping
from urllib.parse import quote

from samestream.apis.models import language_models, model_entry
from samestream.apis.openai import CHAT
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.core.record import Record, new_id
from samestream.core.text import one_line
from samestream.exchange.gateway import Gateway
from samestream.policy.fingerprint import fingerprint, relay_form
from samestream.upstream.backend import LISTING_SECONDS

PLACEHOLDER = "dummy"  # the model that huggingface_hub names when it is given only a URL
MODELS = "/v1/models"


async def _listed_models(gateway: Gateway, client: Mapping[str, str], probing: bool = False) -> dict[str, Object]:
    """A backend that fails is left out, unless all do."""
    digest = fingerprint(relay_form(MODELS, None, gateway.common))
    offline = gateway.offline
    listings = [await offline.model_list(digest)] if offline else await gateway.router.listings(client, probing)
    failures = [listing for listing in listings if isinstance(listing, ApiError)]
    if len(failures) == len(listings):
        raise failures[0]
    models: dict[str, Object] = {}
    for listing in listings:
        for entry in listing if isinstance(listing, list) else ():
            models.setdefault(entry["id"], entry)
    if gateway.writer and not (offline or failures) and gateway.recorded_models != list(models):
        # Offline mode needs the list. Only changes are recorded, because probes request it every few seconds.
        gateway.recorded_models = list(models)
        response = {"object": "list", "data": list(models.values())}
        record = Record(new_id(), started=gateway.wall_clock(), path=MODELS, fingerprint=digest, response=response)
        await gateway.writer.submit(record, 4096)
    return models


async def list_models(gateway: Gateway, client: Mapping[str, str]) -> list[Object]:
    models = await _listed_models(gateway, client)
    for name in await gateway.offline.recorded_models() if gateway.offline else ():
        models.setdefault(name, {})
    for alias in gateway.policy.rulebook.aliases():
        if target := _target(gateway, alias, client):
            models[alias] = models.get(target, {})
    return [model_entry(name, entry) for name, entry in models.items()]


async def only_model(gateway: Gateway, path: str, client: Mapping[str, str]) -> str | None:
    """The model that PLACEHOLDER stands for. None if a rule or a backend knows that name, or if no model is listed."""
    if gateway.policy.rulebook.settings_for(PLACEHOLDER, path, client).model:
        return None
    try:
        models = await _listed_models(gateway, client, probing=True)
    except ApiError:
        return None  # the request itself will hit the same failure, which is then recorded
    names = [name for name in language_models(models.values()) if gateway.allows(client, name)]
    if not names or PLACEHOLDER in models:
        return None
    if len(names) > 1:
        message = f"`{PLACEHOLDER}` means the only model, but there are several: {one_line(', '.join(names))}"
        raise ApiError(404, message, "model_not_found", param="model")
    return names[0]


async def describe_model(gateway: Gateway, name: str, client: Mapping[str, str]) -> Object:
    deadline = asyncio.get_running_loop().time() + LISTING_SECONDS + 0.5
    models = {entry["id"]: entry for entry in await list_models(gateway, client)}
    target = _target(gateway, name, client)
    if name in models or target:
        return model_entry(name, models.get(target or name, {}))
    # Servers know more names than they list: `name` may be listed only as `name:latest`.
    live = [backend for backend in gateway.backends.values() if gateway.is_live(backend.name)]
    for backend in live if name not in (".", "..") and "/" not in name else ():
        with contextlib.suppress(TimeoutError, ApiError):
            async with asyncio.timeout_at(deadline):
                answer, _ = await backend.get(f"/v1/models/{quote(name)}", backend.credentials.for_probe(client))
                if isinstance(found := answer.json(), dict) and found.get("object") == "model":
                    return model_entry(name, found)
    raise ApiError(404, f"no backend lists the model `{one_line(name)}`", "model_not_found", param="model")


def _target(gateway: Gateway, name: str, client: Mapping[str, str]) -> str | None:
    return gateway.policy.rulebook.settings_for(name, CHAT.path, client).model
