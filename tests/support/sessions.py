"""A model that thinks and calls, and a client that forgets the thoughts."""

import itertools

from tests.support.backend import DONE, chunk, text
from tests.support.offline import tools


def thinking_model(backend, broken=None):
    """Each answer has a thought with a new number. It is a call, unless the last message says `Answer`."""
    numbers = itertools.count(1)

    def script(request):
        number = next(numbers)
        messages = request.json["messages"]
        function = {"name": "look", "arguments": '{"city": "Par' if number == broken else '{"city": "\\u5317\\u4eac"}'}
        call = chunk({"tool_calls": [{"index": 0, "id": f"call_{number}", "function": function}]})
        details = {"cached_tokens": 600 * (len(messages) - 1)}
        usage = {"prompt_tokens": 600 * len(messages), "completion_tokens": 5, "prompt_tokens_details": details}
        said = text("Done.") if "Answer" in str(messages[-1]["content"]) else call
        thought = chunk({"reasoning_content": f"Thought {number}"})
        return request.stream(thought, said, chunk(finish="stop"), chunk() | {"choices": [], "usage": usage}, DONE)

    backend.script = script


class Agent:
    def __init__(self, proxy, headers=None, task="Plan a trip"):
        self.proxy = proxy
        self.headers = headers
        self.messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": task}]

    async def step(self, result="Sunny", **fields):
        asked = {"model": "qwen3", "messages": self.messages, "tools": tools("look")} | fields
        reply = await self.proxy.ask(self.headers, **asked)
        message = reply.json["choices"][0]["message"]
        self.messages.append({name: message[name] for name in ("role", "content", "tool_calls") if name in message})
        if calls := message.get("tool_calls"):
            self.messages.append({"role": "tool", "tool_call_id": calls[0]["id"], "content": result})
        else:
            self.messages.append({"role": "user", "content": "More"})
        return reply


def thoughts_sent(backend):
    return [one["reasoning_content"] for one in backend.posts[-1].json["messages"] if "reasoning_content" in one]
