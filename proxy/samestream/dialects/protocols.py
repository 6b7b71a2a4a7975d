"""Each backend protocol's code, by the name that packs give it."""

from samestream.config.packs import PLAIN_DIALECT, Packs
from samestream.dialects.dialect import Dialect
from samestream.dialects.gradio.dialect import Gradio
from samestream.dialects.ollama import Ollama
from samestream.dialects.tgi import Tgi

_PROTOCOLS: dict[str, type[Dialect]] = {"openai": Dialect, "gradio": Gradio, "ollama": Ollama, "tgi": Tgi}


def dialect_named(name: str, packs: Packs) -> Dialect:
    """An unknown name, including `auto`, gives the plain OpenAI dialect."""
    pack = packs.dialects.get(name, packs.dialects[PLAIN_DIALECT])
    return _PROTOCOLS[pack.protocol](pack, packs.common)
