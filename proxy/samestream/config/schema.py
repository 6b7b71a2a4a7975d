"""What the configuration file may say. docs/reference/keys.md describes each key."""

import os
import re
import time
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from samestream.config import units
from samestream.config.fields import (
    Count,
    FromFile,
    LocalPath,
    OneOrMore,
    OrOff,
    Parameters,
    Regex,
    Seconds,
    Secret,
    Section,
    Size,
    Texts,
    matches_glob,
)
from samestream.config.flags import default_journal, journal_location
from samestream.core.request import Sampling

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_NEVER_FORWARDED = (
    *("host", "cookie", "proxy-authorization", "x-forwarded-for", "upgrade", "expect", "te", "keep-alive"),
    *("content-type", "content-encoding", "accept-encoding"),
)
SPACES = "hf://spaces/"
DNS = "dns+http://"
SHADOW_RUN = "shadow-"  # a shadow run's name is this prefix and the backend's name
OnLoop = Literal["flag", "stop", "error"]
ReasoningAs = Literal["auto", "reasoning_content", "reasoning", "inline", "drop"]


def _base_url(url: str) -> str:
    """Reduces a URL to the server's root, because users write it both with and without `/v1`."""
    url = url.strip()
    if url.startswith("hf:"):
        if not re.fullmatch(rf"{SPACES}[\w.-]+/[\w.-]+/?", url, re.ASCII):
            raise ValueError(f"expected {SPACES}OWNER/NAME")
        return url.rstrip("/")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https", "dns+http") or not parts.hostname:
        raise ValueError("expected a URL such as http://localhost:8000 or dns+http://NAME:8000")
    if parts.query or parts.fragment or not url.isascii() or not url.isprintable() or " " in url:
        raise ValueError("the URL may hold only a host, a port and a path, in ASCII")
    try:
        _ = parts.port
    except ValueError:
        raise ValueError("the URL's port is not a number up to 65535") from None
    return url.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w-]+", name, re.ASCII) or name.lower() in (
        "content-length",
        "transfer-encoding",
        "connection",
    ):
        raise ValueError("not a header that can be set")
    return name.lower()


def _forwarded_header(name: str) -> str:
    name = _header_name(name)
    if name in ("authorization", "x-api-key"):
        raise ValueError("a caller's key is forwarded by `forward_auth`")
    if name in _NEVER_FORWARDED:
        raise ValueError("this header belongs to the client's own connection, so it cannot be forwarded")
    return name


class Fallback(Section):
    backend: str
    model: str | None = None


class MappedCall(Section):
    endpoint: Annotated[str, BeforeValidator(str)]
    inputs: Parameters = Field(default_factory=dict)
    output: Annotated[str | None, BeforeValidator(str)] = None


class AppMapping(Section):
    calls: Annotated[list[MappedCall], OneOrMore] = Field(default_factory=list)
    placeholders: Texts = Field(default_factory=list)

    @field_validator("calls")
    @classmethod
    def _one_answers(cls, calls: list[MappedCall]) -> list[MappedCall]:
        if calls and sum(call.output is not None for call in calls) != 1:
            raise ValueError("exactly one call needs an `output`: the call that returns the answer")
        return calls


class BackendConfig(Section):
    url: Annotated[list[Annotated[str, AfterValidator(_base_url)]], OneOrMore, Field(min_length=1, repr=False)]
    dialect: str = "auto"
    api_key: Secret = Field("", repr=False)
    forward_auth: bool | None = None
    forward_headers: Annotated[list[Annotated[str, AfterValidator(_forwarded_header)]], OneOrMore] = Field(
        default_factory=list
    )
    max_concurrency: Count | None = None
    revision: Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)] = ""
    max_queue: Annotated[int, Field(ge=0)] = 1000
    max_hold: Annotated[float, BeforeValidator(units.seconds), Field(ge=0)] = 60
    retries: Annotated[int, Field(ge=0, le=10)] | None = None
    fallback: Annotated[
        Fallback | None, BeforeValidator(lambda value: {"backend": value} if isinstance(value, str) else value)
    ] = None
    resume: bool = True
    health_interval: Seconds = 5
    baseline: LocalPath | None = None
    verify_interval: Seconds = 600
    on_mismatch: Literal["alert", "eject"] = "alert"
    ca_file: LocalPath | None = None
    headers: dict[Annotated[str, AfterValidator(_header_name)], Secret] = Field(default_factory=dict, repr=False)
    wake_timeout: Annotated[float | None, BeforeValidator(units.seconds)] = None
    mapping: AppMapping = Field(default_factory=AppMapping)

    @model_validator(mode="before")
    @classmethod
    def _token_for_spaces(cls, data: Any) -> Any:
        if isinstance(data, dict) and SPACES in str(data.get("url")) and not data.get("api_key"):
            return data | {"api_key": os.environ.get("HF_TOKEN", "")}
        return data


class Match(Section):
    model: Texts = Field(default_factory=list)
    path: Texts = Field(default_factory=list)
    key: Texts = Field(default_factory=list)
    header: dict[str, Texts] = Field(default_factory=dict)


class Switches(Section):
    """The repairs that change text."""

    lift_reasoning: bool = True
    lift_tool_calls: bool = True
    drop_end_token: bool = True
    cut_stop: bool = True
    drop_resent_arguments: bool = True
    type_arguments: bool = True
    mend_json: bool = True


class Images(Section):
    max_side: Count | None = None
    format: Literal["jpeg", "png", "webp"] | None = None
    quality: Annotated[int, Field(ge=1, le=100)] = 75
    root: LocalPath | None = None
    max_pixels: Count = 64_000_000


class Truncate(Section):
    tokens: Count
    cut: Literal["start", "middle", "end"] = "middle"


class Shadow(Section):
    backend: str
    model: str | None = None
    share: Annotated[float, Field(ge=0, le=1)] = 1


class Settings(Section):
    """The settings of one rule, or the merged settings of all rules that match a request."""

    backend: str | None = None
    model: str | None = None
    pack: str | None = None
    sampling: Sampling = "deterministic"
    defaults: Parameters = Field(default_factory=dict)
    force: Parameters = Field(default_factory=dict)
    drop: Texts = Field(default_factory=list)
    stop: Texts = Field(default_factory=list)
    fit: bool = True
    enforce: bool = True
    trim: bool = False
    on_loop: OnLoop = "flag"
    reasoning: ReasoningAs = "auto"
    repairs: Switches = Field(default_factory=Switches)
    images: Images | None = None
    truncate: Truncate | None = None
    shadow: Shadow | None = None
    ignore: Annotated[list[Regex], OneOrMore] = Field(default_factory=list)


class Rule(Settings):
    match: Match = Field(default_factory=Match)


class JournalConfig(Section):
    url: str | None = Field(default_factory=default_journal, repr=False)
    bodies: bool = True
    redact: Annotated[list[Regex], OneOrMore] = Field(default_factory=list)
    commit_timeout: Seconds = 1
    on_error: Literal["continue", "refuse"] = "continue"
    max_age: Annotated[Seconds | None, OrOff] = units.seconds("30d")
    max_size: Annotated[Size | None, OrOff] = units.size("2GB")
    max_backlog: Size = units.size("64MB")

    @field_validator("url", mode="before")
    @classmethod
    def _location(cls, where: object, info: ValidationInfo) -> str | None:
        return journal_location(where, info.context or Path())


class Pin(Section):
    ttl: Annotated[Seconds | None, OrOff] = None

    def expired(self) -> float:
        """The cutoff time: pins recorded before it have expired."""
        return time.time() - self.ttl if self.ttl else 0


class OfflineConfig(Section):
    pace: Literal["instant", "recorded"] = "instant"


CONTAINER_MEMORY = Path("/sys/fs/cgroup/memory.max")


def _share_of_container() -> int | None:
    """Two thirds of a container's memory. The rest is for the program itself and the journal's backlog."""
    try:
        return int(CONTAINER_MEMORY.read_text()) * 2 // 3
    except (OSError, ValueError):  # there is no container, or it has no limit
        return None


class Limits(Section):
    request_body: Size = units.size("64MB")
    json_depth: Annotated[int, Field(ge=4, le=250)] = 128
    json_objects: Count = 250_000
    json_values: Count = 5_000_000
    event: Size = units.size("16MB")
    answer: Size = units.size("256MB")
    stops: Count = 64
    stop_length: Size = units.size("1KB")
    n: Count = 128
    requests_in_flight: Count = 10_000
    bodies_in_flight: Size = units.size("1GB")
    memory: Annotated[Size | None, OrOff] = Field(default_factory=_share_of_container)


class Timeouts(Section):
    request: Seconds = 75
    connect: Seconds = 10
    first_output: Seconds = 600
    silence: Seconds = 600
    keep_alive: Seconds = 15
    slow_client: Seconds = 60
    drain: Seconds = 120
    drain_delay: Annotated[float, BeforeValidator(units.seconds)] = 0


def _named_keys(value: Any) -> Any:
    """A list may hold bare keys, which are named by their position."""
    if isinstance(value, dict):
        return value
    named: dict[str, Any] = {}
    for number, item in enumerate(value if isinstance(value, list) else [value], 1):
        has_name = isinstance(item, dict) and "name" in item
        name = str(item["name"]) if has_name else f"key-{number}"
        if name in named:
            raise ValueError(f"two keys are called `{name}`")
        named[name] = {key: one for key, one in item.items() if key != "name"} if has_name else item
    return named


def _not_empty(key: str) -> str:
    if not key:
        raise ValueError("a key cannot be empty")
    return key


class Team(Section):
    """One name in `auth.keys`."""

    key: Annotated[list[Annotated[Secret, AfterValidator(_not_empty)]], OneOrMore] = Field(repr=False)
    models: Texts | None = None
    max_concurrency: Count | None = None
    requests_per_minute: Count | None = None
    tokens_per_minute: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_keys(cls, data: Any) -> Any:
        """Accepts a bare key in place of a mapping. An empty `models` allows no model."""
        if not isinstance(data, dict):
            return {"key": data}
        own: dict[str, Any] = {name: [] if (name, value) == ("models", None) else value for name, value in data.items()}
        return {"key": {"file": own.pop("file")}} | own if "file" in own and "key" not in own else own

    def allows(self, model: str) -> bool:
        return self.models is None or matches_glob(self.models, model)


class Auth(Section):
    open: bool = False
    keys: Annotated[dict[str, Team], BeforeValidator(_named_keys)] = Field(default_factory=dict, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_keys(cls, data: Any) -> Any:
        """Unlike other settings, an empty `keys` counts as set, so commenting out every key keeps auth on."""
        if not isinstance(data, dict):
            return data
        return {name: {"keys": {}, "open": False}.get(name) if value is None else value for name, value in data.items()}

    @property
    def required(self) -> bool:
        """An empty `keys` rejects every client."""
        return "keys" in self.model_fields_set

    @field_validator("keys")
    @classmethod
    def _distinct(cls, keys: dict[str, Team]) -> dict[str, Team]:
        given = [key for team in keys.values() for key in set(team.key)]
        if len(set(given)) < len(given):
            raise ValueError("two names have the same key")
        return keys


def _route(value: Any) -> tuple[str, str]:
    words = [value.get("method"), value.get("path")] if isinstance(value, dict) else str(value).split()
    if len(words) != 2 or str(words[0]).upper() not in _METHODS or not str(words[1]).startswith("/"):
        raise ValueError(f"expected a method ({', '.join(_METHODS)}) and a path, such as `GET /version`")
    return str(words[0]).upper(), str(words[1])


def _paths(value: Any) -> list[str]:
    paths = [str(path).strip() for path in (value if isinstance(value, list) else str(value).split(","))]
    if not all(re.fullmatch(r"(/[\w.-]+)+", path, re.ASCII) for path in paths):
        raise ValueError("expected paths such as /health")
    return paths


class Tls(Section):
    cert: LocalPath
    key: LocalPath


class Cors(Section):
    origins: Texts = Field(default_factory=list)


def _journal_shorthand(value: Any) -> Any:
    return value if isinstance(value, dict) else {"url": value}


class Config(Section):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 7263
    admin_listen: Annotated[tuple[str, int] | None, BeforeValidator(units.address)] = None
    workers: Annotated[int, Field(ge=1, le=256)] = 1
    tls: Tls | None = None
    mode: Literal["live", "pin", "offline"] = "live"
    pin: Pin = Field(default_factory=Pin)
    offline: OfflineConfig = Field(default_factory=OfflineConfig)
    backends: dict[str, BackendConfig] = Field(default_factory=dict)
    rules: list[Rule] = Field(default_factory=list)
    packs: Annotated[list[LocalPath], OneOrMore] = Field(default_factory=list)
    journal: Annotated[JournalConfig, BeforeValidator(_journal_shorthand)] = Field(default_factory=JournalConfig)
    limits: Limits = Field(default_factory=Limits)
    timeouts: Timeouts = Field(default_factory=Timeouts)
    auth: Auth = Field(default_factory=Auth)
    allowed_hosts: Texts = Field(default_factory=list)
    status_routes: Annotated[frozenset[str], BeforeValidator(_paths)] = frozenset()
    cors: Cors = Field(default_factory=Cors)
    passthrough: Annotated[list[Annotated[tuple[str, str], BeforeValidator(_route)]], OneOrMore] = Field(
        default_factory=list
    )

    def shadow_only(self) -> set[str]:
        """The backends that get only shadow copies, because no rule or fallback sends clients' requests to them."""
        live = [rule.backend for rule in self.rules]
        live += [own.fallback.backend for own in self.backends.values() if own.fallback]
        shadows = {rule.shadow.backend for rule in self.rules if rule.shadow}.difference(live)
        return shadows if self.backends.keys() - shadows else set()

    def files(self) -> list[Path]:
        """The other files and folders that the configuration was read from."""
        own = (value for one in self.backends.values() for value in (one.api_key, *one.headers.values()))
        keys = (key for team in self.auth.keys.values() for key in team.key)
        secrets = (secret.path for secret in (*keys, *own) if isinstance(secret, FromFile))
        baselines = (one.baseline for one in self.backends.values() if one.baseline)
        return [*self.packs, *secrets, *baselines, *([self.tls.cert, self.tls.key] if self.tls else ())]
