"""The built-in prompts. A baseline keeps its own copy of `PROMPTS`, so those may change between releases.

The other requests must stay as they are, because a baseline holds only their results.
"""

import base64
import json
import struct
import zlib

from samestream.core.jsonio import Object, dumps
from samestream.policy.fitting.template import PLAIN_THOUGHT, PROBES, THOUGHT_PROBES


def chat(*turns: str, system: str = "") -> Object:
    """The turns alternate between the user and the assistant."""
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
    return {"messages": [{"role": "system", "content": system}, *messages] if system else messages}


_FORECAST = {
    "name": "get_forecast",
    "description": "The weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
_TOOLS = {"tools": [{"type": "function", "function": _FORECAST}]}


def _forecasts(*cities: str) -> Object:
    """Earlier calls show the format, so that even a tiny model calls the tool for the last city."""
    messages: list[Object] = []
    for number, city in enumerate(cities):
        function = {"name": _FORECAST["name"], "arguments": dumps({"city": city}).decode()}
        call = {"id": (call_id := f"forecast{number}"), "type": "function", "function": function}
        messages += [
            {"role": "user", "content": f"Call get_forecast for {city}."},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": "Sunny."},
            {"role": "assistant", "content": "Done."},
        ]
    return {"messages": messages[:-3]} | _TOOLS


_GOODS = ("lamps", "ropes", "kettles", "ladders", "blankets", "shovels", "lanterns")


def _ledger(days: int) -> Object:
    entries = (
        f"On day {day}, the shop sold {day * 37 % 23 + 2} {_GOODS[day * 3 % 7]} and ordered {day * 11 % 9 + 2} "
        f"{_GOODS[day * 5 % 7]}.\n"
        for day in range(1, days + 1)
    )
    return chat(f"{''.join(entries)}\nSummarize this ledger.")


# The proxy's own checks use the shortest twelve.
PROMPTS: dict[str, Object] = {
    "fact": chat("Why do leaves change colour in autumn?"),
    "story": chat("Begin a story about a lighthouse keeper who is afraid of water."),
    "advice": chat("My bread never rises. What should I try first?"),
    "sums": chat("A train covers 180 km in 2.5 hours. How fast is it going? Show the steps."),
    "list": chat("Name five unusual uses for a paper clip."),
    "python": chat("Write a Python function that merges two sorted lists."),
    "sql": chat("Explain this query:\n\nSELECT city, count(*) FROM orders GROUP BY city HAVING count(*) > 10;"),
    "chinese": chat("请用两句话介绍长江。"),
    "german": chat("Warum ist der Himmel blau?"),
    "system": chat("Describe a harbour at dawn.", system="You are a terse poet."),
    "turns": chat("I want to learn an instrument.", "Which music do you like?", "Mostly jazz. Which one suits me?"),
    "correction": chat("What is the largest desert?", "The Sahara.", "Are you sure? Think of the cold ones too."),
    "raw prose": {"prompt": "The old ferry had not crossed the river for years, because"},
    "raw code": {"prompt": "import os\nimport sys\n\n\ndef main():\n"},
    "tools": chat("Which tools do you have, and what are they good for?") | _TOOLS,
    # A raw prompt passes no template, so these show the weights even where the prompts cannot be seen.
    "raw letter": {"prompt": "Dear Ms Okafor, thank you for your letter about"},
    "raw recipe": {"prompt": "To make a clear vegetable broth, first"},
    "raw science": {"prompt": "Glaciers move downhill because"},
    "raw french": {"prompt": "Le petit village au bord de la mer était"},
    "raw talk": {"prompt": '"Where did you put the map?" she asked. He'},
    "raw history": {"prompt": "The first railways changed the life of towns, since"},
    # Changes to the position encoding or to the cache show most in long prompts. A server may refuse these.
    "long": _ledger(70),
    "longer": _ledger(300),
}

_TOPICS = ("volcanoes", "chess", "tides", "honey", "bridges", "sleep", "glass", "comets")
RESERVE: dict[str, Object] = {
    **{f"about {topic}": chat(f"Tell me something surprising about {topic}.") for topic in _TOPICS},
    **{f"raw {topic}": {"prompt": f"What few people know about {topic} is that"} for topic in _TOPICS},
}


def _say(role: str, content: object, **fields: object) -> Object:
    return {"role": role, "content": content} | fields


def _calls(*cities: str, content: str = "") -> list[Object]:
    """An assistant turn that calls the tool for each city, and the results."""
    functions = [{"name": _FORECAST["name"], "arguments": json.dumps({"city": city})} for city in cities]
    calls = [{"id": f"forecast{at}", "type": "function", "function": one} for at, one in enumerate(functions)]
    results = [_say("tool", f"Sunny in {city}.", tool_call_id=f"forecast{at}") for at, city in enumerate(cities)]
    return [_say("assistant", content, tool_calls=calls), *results]


_ASK = _say("user", "How is the weather?")
# Everything that fitting asks of a template, and more. These are only rendered, which costs no tokens.
SHAPES: dict[str, Object] = {
    **{name.replace("_", " "): probe for name, probe in (PROBES | THOUGHT_PROBES).items()},
    "thought without tools": PLAIN_THOUGHT,
    "parallel calls": {"messages": [_ASK, *_calls("Oslo", "Lima")]} | _TOOLS,
    "text beside a call": {"messages": [_ASK, *_calls("Oslo", content="Let me look.")]} | _TOOLS,
    "thought as text": {"messages": [_ASK, _say("assistant", "<think>\nHm.\n</think>\n\nFine."), _ASK]},
    "white space": {
        "messages": [_say(role, f"  \t{role} \n\n  says\n ") for role in ("system", "user", "assistant", "user")]
    },
    "other characters": chat('é 北京 😀 <b>&amp;</b> "quoted" \\n {{ braces }}'),
    "long turn": chat("word " * 600),
    "many turns": chat(*(f"Turn {number}." for number in range(41))),
    **{f"effort {effort}": chat("Hi") | {"reasoning_effort": effort} for effort in ("low", "high")},
}

SHORT_ANSWER = chat("What is the capital of France? Answer with one word.")
LONG_ANSWER = chat("Write a long essay about the history of bridges, with ten sections.")
OPEN_QUESTION = chat("Invent a strange story.")

PARSING: dict[str, Object] = {
    "tool calls": _forecasts("Oslo", "Lima", "Cairo", "Paris") | {"max_tokens": 200},
    "reasoning": chat("Is 391 a prime number?") | {"max_tokens": 24},
}


def about_picture(shown: bool) -> Object:
    parts: list[Object] = [{"type": "text", "text": "What does the picture show?"}]
    if shown:
        url = f"data:image/png;base64,{base64.b64encode(_stripes(1024, 640)).decode()}"
        parts.append({"type": "image_url", "image_url": {"url": url}})
    return {"messages": [{"role": "user", "content": parts}], "max_tokens": 1}


def _stripes(width: int, height: int) -> bytes:
    """A PNG that is large enough for a server's limits on size and tiles to matter. Pillow is only an extra."""

    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    rows = b"".join(b"\0" + bytes([row // 64 * 25, 90, 250 - row // 64 * 25]) * width for row in range(height))
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))
