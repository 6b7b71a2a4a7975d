"""What `run`, `batch` and `launch` share: a private proxy, and a command that uses it."""

import asyncio
import functools
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from samestream.apis import APIS
from samestream.apis.openai import COMPLETIONS
from samestream.cli.backend_options import api_key_option, same_model_option
from samestream.config.load import Setup, load_setup
from samestream.config.schema import Rule
from samestream.exchange.local import private

_CHATS = [api.path for api in APIS.values() if api.kind == "chat"]
# vLLM's parameter for token ids, and the least that gives each token's log-probability.
_TOKEN_RULES = [
    {"match": {"path": _CHATS}, "defaults": {"logprobs": True}},
    {"match": {"path": COMPLETIONS.path}, "defaults": {"logprobs": 1}},
    {"defaults": {"return_token_ids": True}},
]


def with_run_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes `setup`, for a private proxy, and `same_model`."""

    @click.option("--upstream", metavar="URL", help="The backend.")
    @click.option("--config", metavar="FILE", help="A YAML file with backends and rules.")
    @click.option("--dialect", metavar="NAME", help="The backend's kind of server, such as vllm.  [default: auto]")
    @api_key_option
    @click.option("--journal", metavar="WHERE", help="A SQLite path, or postgresql://….  [default: as for serve]")
    @click.option("--tokens", is_flag=True, help="Ask for token ids and log-probabilities, for `--format tokens`.")
    @same_model_option
    @functools.wraps(command)
    def wrapped(api_key: str | None, tokens: bool, **options: Any) -> Any:
        setup = load_setup({name: options.pop(name) for name in ("upstream", "config", "dialect", "journal")})
        config = setup.config
        backends = {
            name: own.model_copy(update={"api_key": own.api_key or api_key or ""})
            for name, own in config.backends.items()
        }
        rules = [*config.rules, *map(Rule.model_validate, _TOKEN_RULES if tokens else ())]
        listening = {"host": "127.0.0.1", "port": 0, "admin_listen": None, "tls": None}
        own: Setup = private(setup, {"backends": backends, "rules": rules} | listening)
        return command(setup=own, **options)

    return wrapped


async def run_command(words: Sequence[str], variables: Mapping[str, str]) -> int:
    """Returns its exit status, as a shell gives it."""
    process = await asyncio.create_subprocess_exec(*words, env={**os.environ, **variables})
    loop = asyncio.get_running_loop()
    # The terminal sends Ctrl-C to the command too, which may go on afterwards and still needs its proxy.
    loop.add_signal_handler(signal.SIGINT, lambda: None)
    loop.add_signal_handler(signal.SIGTERM, process.terminate)
    status = await process.wait()
    return status if status >= 0 else 128 - status
