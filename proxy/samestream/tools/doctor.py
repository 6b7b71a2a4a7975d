"""Runs the checks on a backend, and concludes with a level of determinism and a configuration."""

from collections.abc import Callable
from dataclasses import dataclass, field

import yaml

from samestream.apis.models import is_language_model
from samestream.config.load import Setup
from samestream.config.packs import PLAIN_DIALECT
from samestream.config.schema import BackendConfig, Rule, Switches
from samestream.core.errors import ApiError, UsageError
from samestream.core.jsonio import Object
from samestream.core.text import one_line
from samestream.tools.examination import CHECKS, DIRECT, Check, Examination
from samestream.tools.local import local_proxy
from samestream.upstream.connection import Origin

LEVELS = {
    1: "defaults: they were enough here, though heavier batching may still flip a near tie",
    2: "defaults with max_concurrency: 1, or the engine's batch-invariant mode",
    3: "mode: pin, since answers differ even one at a time",
}


@dataclass
class Diagnosis:
    url: str
    dialect: str
    model: str
    checks: dict[str, Check] = field(default_factory=dict)
    level: int = 1
    configuration: str = ""


async def examine(
    setup: Setup, own: BackendConfig, model: str | None, tell: Callable[[Diagnosis, str], None]
) -> Diagnosis:
    """`tell` hears of each check as it ends."""
    unrepaired = dict.fromkeys(Switches.model_fields, False)
    rules = [
        Rule.model_validate({"backend": "own"}),
        Rule.model_validate(
            {
                "match": {"header": DIRECT},
                "backend": "direct",
                "sampling": "untouched",
                "repairs": unrepaired,
                "fit": False,
            }
        ),
    ]
    async with local_proxy(setup, {"own": own}, [], None) as gateway:
        try:
            dialect = await gateway.backends["own"].identify({})
            model = model or _chat_model(await gateway.backends["own"].list_models({}))
        except ApiError as error:
            raise UsageError(one_line(error.message, 500)) from None
    # The plain dialect translates nothing, so it shows what the server itself does. Other protocols have none.
    plain = setup.packs.dialects[PLAIN_DIALECT]
    spoken = {"own": dialect.name, "direct": plain.dialect if dialect.pack.protocol == plain.protocol else dialect.name}
    backends = {name: own.model_copy(update={"dialect": one}) for name, one in spoken.items()}
    diagnosis = Diagnosis(Origin(own.url[0]).url, dialect.name, model)
    async with local_proxy(setup, backends, rules, None) as gateway:
        examination = Examination(gateway, model)
        for name in CHECKS:
            diagnosis.checks[name] = await getattr(examination, name)()
            tell(diagnosis, name)
    diagnosis.level = 3 if diagnosis.checks["alone"].fault else 2 if diagnosis.checks["together"].fault else 1
    diagnosis.configuration = _configuration(diagnosis, bool(own.api_key))
    return diagnosis


def _chat_model(entries: list[Object]) -> str:
    for entry in entries:
        if is_language_model(entry):
            return str(entry["id"])
    raise UsageError("the backend lists no language model; load one, or name it with --model")


def _configuration(diagnosis: Diagnosis, keyed: bool) -> str:
    backend: Object = {"url": diagnosis.url, "dialect": diagnosis.dialect}
    backend |= {"api_key": "${SAMESTREAM_API_KEY}"} if keyed else {}
    backend |= {"max_concurrency": 1} if diagnosis.level == 2 else {}
    config: Object = {"backends": {"main": backend}} | ({"mode": "pin"} if diagnosis.level == 3 else {})
    if diagnosis.checks["degenerate"].result in ("loop", "nan_logits"):
        config["rules"] = [{"on_loop": "error"}]
    return yaml.safe_dump(config, sort_keys=False)
