"""The settings with which each coding agent works on a self-hosted model. None of them is written to a file."""

import json
from collections.abc import Callable
from typing import NamedTuple

KEY_VARIABLE = "SAMESTREAM_API_KEY"


class AgentEndpoint(NamedTuple):
    url: str  # the proxy's, without /v1
    model: str
    context: int

    @property
    def output(self) -> int:
        """The longest answer. Agents keep this much of the context free."""
        return min(self.context // 8, 32_000)


class Launch(NamedTuple):
    """In a variable's value, `KEY` stands for the proxy's key."""

    words: list[str]
    variables: dict[str, str]


KEY = f"${{{KEY_VARIABLE}:-none}}"


# Each of these would send Claude Code's requests past ANTHROPIC_BASE_URL.
_CLAUDE_PROVIDERS = (
    *("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE"),
    *("ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY", "GATEWAY_AUTH"),
)
_CLAUDE_ROLES = (
    *("MODEL", "SMALL_FAST_MODEL"),
    *("DEFAULT_FABLE_MODEL", "DEFAULT_OPUS_MODEL", "DEFAULT_SONNET_MODEL", "DEFAULT_HAIKU_MODEL"),
)
_OPENCODE_ROLES = ("build", "plan", "general", "explore", "title", "summary", "compaction")


def _claude(endpoint: AgentEndpoint) -> Launch:
    variables = {
        "ANTHROPIC_BASE_URL": endpoint.url,
        **{f"CLAUDE_CODE_USE_{provider}": "" for provider in _CLAUDE_PROVIDERS},
        "ANTHROPIC_UNIX_SOCKET": "",
        # The user's credentials for another provider must not go to this server.
        **dict.fromkeys(("ANTHROPIC_API_KEY", "ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_OAUTH_TOKEN"), ""),
        **{f"ANTHROPIC_{role}": endpoint.model for role in _CLAUDE_ROLES},
        "CLAUDE_CODE_SUBAGENT_MODEL": endpoint.model,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(endpoint.context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(endpoint.output),
        "ENABLE_TOOL_SEARCH": "false",  # it adds tools in mid-session, which breaks the prompt cache
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    # The `env` of a settings file beats the shell's, and `--settings` beats that. The key must not be in a command
    # line, so the second variable below makes Claude Code ignore the files' keys.
    settings = json.dumps({"env": variables, "apiKeyHelper": ""}, ensure_ascii=False)
    private = {"ANTHROPIC_AUTH_TOKEN": KEY, "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1"}
    return Launch(["claude", "--settings", settings], variables | private)


def _codex(endpoint: AgentEndpoint) -> Launch:
    settings = {
        "model": endpoint.model,
        "review_model": endpoint.model,
        "model_provider": "samestream",
        "model_providers.samestream.name": "samestream",
        "model_providers.samestream.base_url": f"{endpoint.url}/v1",
        "model_providers.samestream.env_key": KEY_VARIABLE,
        "model_context_window": endpoint.context,
        "model_auto_compact_token_limit": endpoint.context - 2 * endpoint.output,
        "web_search": "disabled",  # only OpenAI can run it
    }
    options = [
        word for name, one in settings.items() for word in ("-c", f"{name}={json.dumps(one, ensure_ascii=False)}")
    ]
    return Launch(["codex", *options], {KEY_VARIABLE: KEY})


def _opencode(endpoint: AgentEndpoint) -> Launch:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{endpoint.url}/v1", "apiKey": f"{{env:{KEY_VARIABLE}}}"},
        "models": {
            endpoint.model: {"tool_call": True, "limit": {"context": endpoint.context, "output": endpoint.output}}
        },
    }
    model = f"samestream/{endpoint.model}"
    config = {
        "provider": {"samestream": provider},
        "enabled_providers": ["samestream"],  # an agent of the user's own that names another then fails
        "model": model,
        "small_model": model,
        "agent": {role: {"model": model} for role in _OPENCODE_ROLES},
        "share": "manual",  # `auto` uploads every session
    }
    return Launch(["opencode"], {"OPENCODE_CONFIG_CONTENT": json.dumps(config), KEY_VARIABLE: KEY})


AGENTS: dict[str, Callable[[AgentEndpoint], Launch]] = {"claude": _claude, "codex": _codex, "opencode": _opencode}
PACKAGES = {"claude": "@anthropic-ai/claude-code", "codex": "@openai/codex", "opencode": "opencode-ai"}
