"""The kinds of value that the configuration and the packs share."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from samestream.config import units
from samestream.config.flags import expand_home, is_off
from samestream.config.yamlfile import Substituted, Switch, plain_value
from samestream.core.jsonio import encoding_of


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_keys(cls, data: Any) -> Any:
        """A key whose lines are all commented out means the default."""
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}


def matches_glob(patterns: Iterable[str], text: str) -> bool:
    """Matches case-insensitively."""
    text = text.lower()
    return any(fnmatchcase(text, pattern.lower()) for pattern in patterns)


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _json_value(value: Any, key: str = "") -> Any:
    if isinstance(value, Substituted):
        value = plain_value(value)
    if isinstance(value, dict):
        return {name: _json_value(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_json_value(item) for item in value]
    if isinstance(value, Switch) and key not in ("", "stop"):
        return value.on
    return str(value) if isinstance(value, str) else value


def _beside_file(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "") / expand_home(path)


def _compiled(value: object) -> object:
    try:
        return re.compile(value) if isinstance(value, str) else value
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None


OneOrMore = BeforeValidator(_listed)
Texts = Annotated[list[str], OneOrMore]
Count = Annotated[int, Field(ge=1)]
Seconds = Annotated[float, BeforeValidator(units.seconds), Field(gt=0)]
Size = Annotated[int, BeforeValidator(units.size), Field(gt=0)]
OrOff = BeforeValidator(lambda value: None if is_off(value) else value)
Parameters = Annotated[dict[str, Any], BeforeValidator(_json_value)]
LocalPath = Annotated[Path, AfterValidator(_beside_file)]
Regex = Annotated[re.Pattern[str], BeforeValidator(_compiled)]


def _header_value(text: str) -> str:
    text = text.strip()  # secrets read from files end in a newline
    if not (text.isascii() and text.isprintable()):
        raise ValueError("may hold only printable ASCII characters")
    return text


class FromFile(str):
    """A secret that was read from a file, which is then watched for changes."""

    path: Path


def _secret(value: Any, info: ValidationInfo) -> str:
    if isinstance(value, dict) and value.keys() == {"file"}:
        path = Path(info.context or "") / str(value["file"])
        try:
            data = path.read_bytes()
            secret = FromFile(_header_value(data.decode(encoding_of(data))))
        except (OSError, UnicodeError) as error:
            raise ValueError(f"{path} cannot be read: {getattr(error, 'strerror', 'it is not UTF-8')}") from None
        secret.path = path
        return secret
    if not isinstance(value, str):
        raise ValueError("expected text in quotes, or {file: PATH}")
    return _header_value(value)


Secret = Annotated[str, PlainValidator(_secret)]
