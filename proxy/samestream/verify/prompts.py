"""The built-in prompts. A baseline keeps its own copy of `PROMPTS`, so those may change between releases.

The other requests must stay as they are, because a baseline holds only their results.
"""

import base64
import struct
import zlib

from samestream.core.jsonio import Object, dumps


def chat(*turns: str, system: str = "") -> Object:
    """The turns alternate between the user and the assistant."""
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
    return {"messages": [{"role": "system", "content": system}] * bool(system) + messages}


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
_LEDGER = "\n".join(
    f"On day {day}, the shop sold {day * 37 % 23 + 2} {_GOODS[day * 3 % 7]} and ordered {day * 11 % 9 + 2} "
    f"{_GOODS[day * 5 % 7]}."
    for day in range(1, 37)
)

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
    "long": chat(f"{_LEDGER}\n\nSummarize this ledger."),
}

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
