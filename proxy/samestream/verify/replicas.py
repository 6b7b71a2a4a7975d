"""The cheap form of `verify`, which the proxy runs on each replica of a backend that has a `baseline`."""

import asyncio
import logging
from collections.abc import Callable

from samestream.apis.models import language_models
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError
from samestream.core.log import log
from samestream.exchange.gateway import Gateway
from samestream.exchange.local import OWN, local_proxy
from samestream.upstream.backend import Backend
from samestream.upstream.replica import Replica
from samestream.verify.baseline import Measurement
from samestream.verify.deployment import UNFITTED_RULE, Deployment
from samestream.verify.layers import Layer, compare_templates, judge_weights, shape_pairs
from samestream.verify.sampler import Sampler
from samestream.verify.weights import Weights

_PROMPTS = 12
_TOKENS = 8
_LOOK_SECONDS = 0.25
_RETRY_SECONDS = 30  # after a check that failed or could not decide
_AWAKE_SECONDS = 5  # how recently a client must have used a model that can sleep


async def watch_baselines(current: Callable[[], Gateway], baselines: Callable[[], dict[str, Measurement]]) -> None:
    """The arguments are functions, because a reload replaces the gateway and the baselines."""
    checks: dict[Replica, asyncio.Task[None]] = {}
    while True:
        gateway = current()
        now = monotonic()
        for name, backend in gateway.backends.items():
            replicas = backend.pool.replicas if name in baselines() else []
            # An unverified replica may get no requests, so traffic to any replica shows that the model is awake.
            asleep = backend.hosting.sleeps and all(now - one.served_at > _AWAKE_SECONDS for one in replicas)
            for replica in replicas:
                if now >= replica.verify_at and not (asleep or replica.ejected or replica in checks):
                    checks[replica] = gateway.tasks.start(_check(gateway, backend, replica, baselines()[name]))
        await asyncio.sleep(_LOOK_SECONDS)
        present = {replica for backend in current().backends.values() for replica in backend.pool.replicas}
        for replica in checks.keys() - present:
            checks[replica].cancel()
        checks = {replica: check for replica, check in checks.items() if not check.done()}


async def _check(gateway: Gateway, backend: Backend, replica: Replica, baseline: Measurement) -> None:
    interval = backend.config.verify_interval
    place = {"backend": backend.name, "url": replica.url}
    replica.verify_at = due = monotonic() + interval
    try:
        matches, reason = await _examine(gateway, backend, replica, baseline)
    except ApiError as error:
        matches = None
        reason = error.message
    finally:
        replica.examined = True
    if replica.verify_at != due:  # the replica restarted meanwhile, or the baseline changed
        return
    replica.verify_at = monotonic() + (min(interval, _RETRY_SECONDS) if matches is None else interval)
    if matches is None:
        log(logging.WARNING, "a replica could not be verified", **place, reason=reason)
    elif not matches:
        log(logging.ERROR, "a replica does not match its baseline", **place, reason=reason)
    elif not replica.verified:
        log(logging.INFO, "a replica matches its baseline", **place)
    replica.verified = replica.verified if matches is None else matches
    backend.pool.admit()


async def _examine(
    gateway: Gateway, backend: Backend, replica: Replica, baseline: Measurement
) -> tuple[bool | None, str]:
    """Returns whether the replica matches (None if inconclusive), and the reason."""
    usable = (one for one in baseline.samples if one.answer)
    references = sorted(usable, key=lambda one: one.prompt_tokens or 0)[:_PROMPTS]
    alone = backend.config.model_copy(update={"url": [replica.address], "retries": 1, "wake_timeout": 0})
    pairs = []
    async with local_proxy(gateway.setup, {OWN: alone}, [UNFITTED_RULE], None) as own:
        async with backend.pool.spare(replica):
            dialect = await own.backends[OWN].identify({})
            listed = language_models(await own.backends[OWN].list_models({}))
        if baseline.model not in listed and len(listed) != 1:
            return False if listed else None, f"it does not list the model `{baseline.model}`"
        model = baseline.model if baseline.model in listed else listed[0]
        sampler = Sampler(Deployment(own, replica.url, dialect, model, {}), _TOKENS)
        for reference in references:
            async with backend.pool.spare(replica):
                pairs.append((reference, await sampler.sample_like(reference)))
        shapes = []
        for shape in baseline.shapes:
            async with backend.pool.spare(replica):
                shapes.append(await sampler.shape(shape.name, shape.request))
    if pairs and all(other.refusal for _, other in pairs):  # a failing replica reveals nothing about its model
        return None, pairs[0][1].refusal
    pairs = [pair for pair in pairs if not pair[1].too_long]
    layers: dict[str, Layer | Weights] = {
        "template": compare_templates(pairs + shape_pairs(baseline, shapes, dialect.name)),
        "weights": (weights := judge_weights(pairs, baseline.measured)),
    }
    if differing := [f"{name}: {one.summary}" for name, one in layers.items() if one.status == "different"]:
        return False, " ".join(differing)
    return True if weights.status == "same" else None, weights.summary
