"""An agent loop that was recorded against a real server runs again with no server."""

import json
import secrets
from datetime import datetime

import openai

from tests.live.conftest import proxied
from tests.live.test_clients import WEATHER, taught
from tests.support.proxy import command

CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Paris"}}\n</tool_call>'


def run_agent(url):
    """Like many frameworks, it puts the time in its prompt and gives calls ids of its own."""
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
    messages = [
        {"role": "system", "content": f"It is {datetime.now().isoformat()}."},
        *taught("Weather in Paris?", CALL),
    ]
    steps = []
    for _ in range(2):
        with client.chat.completions.stream(model="smol", messages=messages, tools=[WEATHER], max_tokens=40) as stream:
            message = stream.get_final_completion().choices[0].message
        functions = [
            {"name": one.function.name, "arguments": one.function.arguments} for one in message.tool_calls or ()
        ]
        calls = [{"id": secrets.token_hex(6), "type": "function", "function": function} for function in functions]
        steps.append((message.content, functions))
        messages.append({"role": "assistant", "content": message.content or "", "tool_calls": calls})
        messages += [{"role": "tool", "tool_call_id": call["id"], "content": "Sunny"} for call in calls]
    return steps


def test_an_agent_loop_runs_offline(live, tmp_path):
    live.only("llama-server")
    config, journal, export = (tmp_path / name for name in ("config.yaml", "journal.db", "recordings.jsonl"))
    config.write_text(json.dumps({"rules": [{"ignore": r"\d{4}-\d\d-\d\dT[\d:.]+"}]}))
    with proxied("--config", config, "--upstream", live.direct, "--journal", journal) as url:
        recorded = run_agent(url)
    export.write_text(command("log", "export", "--journal", journal).stdout)
    with proxied("--config", config, "--mode", "offline", "--journal", export) as url:  # it is told of no server
        assert run_agent(url) == recorded
    assert recorded[0][1][0]["name"] == "weather"
