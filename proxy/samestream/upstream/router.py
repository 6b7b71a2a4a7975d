"""Chooses a request's backend: the one that a rule names, the only one, or the one that lists the model."""

import asyncio
from collections.abc import Collection, Iterable, Mapping

from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.core.text import one_line
from samestream.upstream.backend import LISTING_SECONDS, Backend

Listing = list[Object] | ApiError


async def _listing(backend: Backend, client: Mapping[str, str], probing: bool, waits_for_waking: bool) -> Listing:
    try:
        async with asyncio.timeout(None if waits_for_waking and backend.hosting.sleeps else LISTING_SECONDS):
            return await backend.list_models(client, probing)
    except ApiError as error:
        return error
    except TimeoutError:
        backend.refresh_models(client)  # in the background with the full timeout, for the next request
        message = f"the backend `{backend.name}` did not list its models within {LISTING_SECONDS:g} s"
        return ApiError(504, message, "listing_timeout")


class Router:
    def __init__(self, backends: Mapping[str, Backend], shadow_only: Collection[str]) -> None:
        self._named = backends
        self._backends = {name: backend for name, backend in backends.items() if name not in shadow_only}

    async def listings(self, client: Mapping[str, str], probing: bool) -> list[Listing]:
        """Every backend's model list. If a backend times out, its previous list is used."""
        backends = self._backends.values()
        found = await asyncio.gather(*(_listing(one, client, probing, waits_for_waking=probing) for one in backends))
        return [
            (list(backend.models.values()) or one)
            if isinstance(one, ApiError) and one.code == "listing_timeout"
            else one
            for backend, one in zip(backends, found, strict=True)
        ]

    async def backend_for(self, named: str | None, model: str, client: Mapping[str, str]) -> Backend:
        if not self.routes_by_list(named):
            return self._named[named or next(iter(self._backends))]
        if not model:
            raise ApiError(400, "there are several backends, so the request must name a `model`", "invalid_request")
        backend = await self._find(model, self._backends.values(), client)
        backend.refresh_models(client)  # some servers answer under any name, and never say that a model has gone
        return backend

    def routes_by_list(self, named: str | None) -> bool:
        """Whether the backend is chosen by its model list, so that the model can move to another one."""
        return not named and len(self._backends) > 1

    async def moved_to(self, model: str, client: Mapping[str, str], old: Backend) -> Backend | None:
        """Another backend that lists the model now."""
        old.tasks.start(_listing(old, client, probing=True, waits_for_waking=False))
        try:
            return await self._find(model, [one for one in self._backends.values() if one is not old], client)
        except ApiError:
            return None

    async def _find(self, model: str, backends: Iterable[Backend], client: Mapping[str, str]) -> Backend:
        failures = []
        if not any(backend.listed(model) for backend in backends):
            asking = [one.tasks.start(_listing(one, client, probing=True, waits_for_waking=True)) for one in backends]
            for listing in asyncio.as_completed(asking):
                if isinstance(failure := await listing, ApiError):
                    failures.append(f"; {failure.message}")
                if any(model in backend.models for backend in backends):
                    break
        for backend in sorted(backends, key=lambda one: model not in one.models):  # the exact name wins
            if backend.listed(model):
                return backend
        message = f"no backend lists the model `{one_line(model)}`{''.join(failures)}"
        raise ApiError(404, message, "model_not_found", param="model")
