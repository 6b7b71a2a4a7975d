"""A secret in the configuration, written in place or read from a file."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo

from samestream.core.jsonio import encoding_of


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
