"""The model list: every backend's models and the rules' aliases."""

import asyncio
import time
from collections.abc import Mapping
from urllib.parse import quote

from samestream.apis.cards import card_for, is_language_model
from samestream.apis.openai import CHAT
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.core.record import Record, new_id
from samestream.core.text import one_line
from samestream.exchange.gateway import Gateway
from samestream.policy.fingerprint import fingerprint, relay_form
from samestream.upstream.backend import Backend
from samestream.upstream.call import Message

PLACEHOLDER = "dummy"  # the model that huggingface_hub names when it is given only a URL
_MODELS = "/v1/models"


async def _listing(backend: Backend, client: Mapping[str, str]) -> list[Object] | ApiError:
    try:
        return await backend.list_models(client)
    except ApiError as error:
        return error


async def _backends_cards(gateway: Gateway, client: Mapping[str, str]) -> dict[str, Object]:
    """A backend that fails is left out, unless all do."""
    listed = fingerprint(relay_form(_MODELS, None, gateway.common))
    listings = await asyncio.gather(*(_listing(backend, client) for backend in gateway.backends.values()))
    if gateway.offline:
        listings = [await gateway.offline.model_cards(listed)]
    failures = [listing for listing in listings if isinstance(listing, ApiError)]
    if failures and len(failures) == len(listings):
        raise failures[0]
    cards: dict[str, Object] = {}
    for listing in listings:
        for card in listing if isinstance(listing, list) else ():
            cards.setdefault(card["id"], card)
    if not gateway.offline and not failures and gateway.listed != list(cards):
        # For offline mode. Only when it changes, since probes ask for it every few seconds.
        gateway.listed = list(cards)
        record = Record(new_id(), time.time(), _MODELS, listed, response={"object": "list", "data": [*cards.values()]})
        await gateway.keep(record, 0)
    return cards


async def list_models(gateway: Gateway, client: Mapping[str, str]) -> list[Object]:
    cards = await _backends_cards(gateway, client)
    for name in await gateway.offline.recorded_models() if gateway.offline else ():
        cards.setdefault(name, {})
    for alias in gateway.policy.rulebook.aliases():
        if target := _target(gateway, alias, client):
            cards[alias] = cards.get(target, {})
    return [card_for(name, card) for name, card in cards.items()]


async def only_model(gateway: Gateway, path: str, client: Mapping[str, str]) -> str | None:
    """What the placeholder stands for. None if a rule or a backend knows that name, or no model is listed."""
    if gateway.policy.rulebook.settings_for(PLACEHOLDER, path, client).model:
        return None
    try:
        cards = await _backends_cards(gateway, client)
    except ApiError:
        return None  # the request itself will meet that failure, and be recorded with it
    names = [name for name, card in cards.items() if is_language_model(card)]
    if not names or PLACEHOLDER in cards:
        return None
    if len(names) > 1:
        message = f"`{PLACEHOLDER}` means the only model, but there are several: {one_line(', '.join(names))}"
        raise ApiError(404, message, "model_not_found", param="model")
    return names[0]


async def describe_model(gateway: Gateway, name: str, client: Mapping[str, str]) -> Object:
    cards = {card["id"]: card for card in await list_models(gateway, client)}
    target = _target(gateway, name, client)
    if name in cards or target:
        return card_for(name, cards.get(target or name, {}))
    # Servers know more names than they list: `name` may be listed only as `name:latest`.
    if name not in (".", "..") and "/" not in name:
        for backend in gateway.backends.values():
            found = (await backend.ask(Message("GET", f"/v1/models/{quote(name)}", backend.headers(client)))).json()
            if isinstance(found, dict) and found.get("object") == "model":
                return card_for(name, found)
    raise ApiError(404, f"no backend lists the model `{one_line(name)}`", "model_not_found", param="model")


def _target(gateway: Gateway, name: str, client: Mapping[str, str]) -> str | None:
    return gateway.policy.rulebook.settings_for(name, CHAT.path, client).model
