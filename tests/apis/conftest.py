import anthropic
import openai
import pytest


@pytest.fixture
def clients(stack):
    """Gives both official SDKs, pointed at a proxy."""

    async def connect(proxy, key="secret-key", **options):
        options = {"api_key": key, "max_retries": 0} | options
        return (
            await stack.enter_async_context(openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", **options)),
            await stack.enter_async_context(anthropic.AsyncAnthropic(base_url=proxy.url, **options)),
        )

    return connect
