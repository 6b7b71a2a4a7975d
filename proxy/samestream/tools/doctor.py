"""Runs the checks on a backend, and concludes with a level of determinism and a configuration."""

from collections.abc import Callable
from dataclasses import dataclass, field

import yaml

from samestream.config.load import Setup
from samestream.config.schema import BackendConfig
from samestream.core.jsonio import Object
from samestream.verify.deployment import examining
from samestream.verify.examination import CHECKS, Check, Examination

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

    def to_json(self) -> Object:
        return vars(self) | {"checks": {name: check._asdict() for name, check in self.checks.items()}}


async def examine(
    setup: Setup, own: BackendConfig, model: str | None, tell: Callable[[Diagnosis, str], None]
) -> Diagnosis:
    """`tell` is called after each check."""
    async with examining(setup, own, model) as target:
        diagnosis = Diagnosis(target.url, target.dialect.name, target.model)
        examination = Examination(target)
        for name in CHECKS:
            diagnosis.checks[name] = await getattr(examination, name)()
            tell(diagnosis, name)
    diagnosis.level = 3 if diagnosis.checks["alone"].fault else 2 if diagnosis.checks["together"].fault else 1
    diagnosis.configuration = _configuration(diagnosis, bool(own.api_key))
    return diagnosis


def _configuration(diagnosis: Diagnosis, keyed: bool) -> str:
    backend: Object = {"url": diagnosis.url, "dialect": diagnosis.dialect}
    if keyed:
        backend["api_key"] = "${SAMESTREAM_API_KEY}"
    if diagnosis.level == 2:
        backend["max_concurrency"] = 1
    config: Object = {"backends": {"main": backend}} | ({"mode": "pin"} if diagnosis.level == 3 else {})
    if diagnosis.checks["degenerate"].result in ("loop", "nan_logits"):
        config["rules"] = [{"on_loop": "error"}]
    return yaml.safe_dump(config, sort_keys=False)
