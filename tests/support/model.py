"""A stand-in language model behind vLLM's routes. Its tokens are characters, and its logits are a hash of the text."""

import array
import math
import random
import zlib
from dataclasses import dataclass, field

CALL = {"name": "get_forecast", "arguments": '{"city": "Paris"}'}
WRITTEN_CALL = '<tool_call>{"name": "get_forecast", "arguments": {"city": "Paris"}}</tool_call>'
LETTERS = "abcdefghij"


@dataclass
class Model:
    error: float = 0  # how far other weights move each logit
    noise: float = 0  # how far batching does
    step: float = 0  # the grid of its logits
    system: str = "Be kind."
    start: str = ""
    penalty: float = 1
    parser: str = "on"
    context: int = 8192
    cuts: bool = False
    picture: int = 0
    logprobs: bool = True
    renders: bool = True
    spelling: dict = field(default_factory=dict)
    generated: int = 0
    drops_results: bool = False
    trims: bool = False
    ends: bool = True
    stop: str = ""  # a letter before which a greedy answer with log-probabilities ends
    limit: int = 400
    letters: str = LETTERS  # those that it samples from by default
    chance: random.Random = field(default_factory=lambda: random.Random(1))

    def serve(self, backend, name="m", owner="vllm"):
        stated = {} if self.cuts else {"max_model_len": self.context}
        backend.pages["/v1/models"]["data"] = [{"id": name, "owned_by": owner} | stated]
        backend.script = backend.renders = self
        return self

    def tokens(self, body):
        if "prompt" in body:
            return body["prompt"] if isinstance(body["prompt"], list) else [*map(ord, self.start + body["prompt"])]
        turns = [f"{one['role']}: {self._content(one)}\n" for one in body["messages"]]
        text = f"{self.start}{self.system}\n{body.get('tools') or ''}{''.join(turns)}assistant: "
        return [*map(ord, text.replace("a a ", "aa"))]

    def _content(self, message):
        parts = content if isinstance(content := message.get("content") or "", list) else [{"text": content}]
        text = "".join(part.get("text", "#" * self.picture) for part in parts) + str(message.get("tool_calls", ""))
        if self.drops_results and message["role"] == "tool":
            return ""
        return text.strip() if self.trims else text

    def scores(self, tokens):
        true, other = random.Random(seed := zlib.crc32(array.array("I", tokens))), random.Random(seed + 1)
        logits = {
            letter: true.gauss(0, 2) + other.gauss(0, self.error) + self.chance.gauss(0, self.noise)
            for letter in LETTERS[:-1] + " "
        }
        logits = {key: round(value / self.step) * self.step if self.step else value for key, value in logits.items()}
        total = math.log(sum(map(math.exp, logits.values())))
        return dict(sorted(((key, value - total) for key, value in logits.items()), key=lambda pair: -pair[1]))

    def _pick(self, body, tokens, scores):
        if body.get("temperature", 1):
            return (random.Random(body["seed"] + len(tokens)) if "seed" in body else self.chance).choice(self.letters)
        cost = 10 * (body.get("repetition_penalty", self.penalty) - 1)
        return max(scores, key=lambda letter: scores[letter] - cost * (ord(letter) in tokens[-5:]))

    async def __call__(self, request):
        body = request.json
        if "content" in body or request.path == "/apply-template":  # llama-server's routes
            return await request.reply({}, 404)
        if request.path == "/detokenize":
            return await request.reply({"prompt": "".join(map(chr, body["tokens"]))})
        tokens = self.tokens(body)
        if request.path == "/tokenize":
            return await (request.reply({"tokens": tokens}) if self.renders else request.reply({}, 404))
        if len(tokens) > self.context and not self.cuts:
            return await refuse(request, f"This model's maximum context length is {self.context} tokens.")
        if ("tools" in body and self.parser == "refuses") or (b"image_url" in request.body and not self.picture):
            return await refuse(request, "That is not offered.")
        tokens = tokens[-self.context :]
        count = len(tokens)
        steps = [(chr(one), self.scores(tokens[:at])) for at, one in enumerate(tokens)] if body.get("echo") else []
        is_short = self.ends and "one word" in str(body.get("messages"))
        finish = "stop" if is_short else "length"
        for _ in range(3 if is_short else min(body["max_tokens"], 30) if "max_tokens" in body else self.limit):
            scores = self.scores(tokens)
            letter = self._pick(body, tokens, scores)
            if letter == self.stop and body.get("logprobs"):
                finish = "stop"
                break
            steps.append((letter, scores))
            tokens = [*tokens, ord(letter)]
            self.generated += 1
        usage = {"prompt_tokens": count, "completion_tokens": len(tokens) - count, "total_tokens": len(tokens)}
        choice = self._choice(body, steps) | {"finish_reason": finish}
        return await request.reply({"choices": [choice], "usage": usage})

    def _choice(self, body, steps):
        text = "".join(letter for letter, _ in steps)
        choice = {"index": 0} | (
            {"text": text} if "prompt" in body else {"message": {"role": "assistant", "content": text}}
        )
        if "tool" in [one["role"] for one in body.get("messages", ())]:
            written = {"content": WRITTEN_CALL}
            parsed = {"content": None, "tool_calls": [{"id": "c", "type": "function", "function": CALL}]}
            choice["message"] |= parsed if self.parser == "on" else written
        if body.get("logprobs") and self.logprobs:
            entries = [
                self._entry(letter, scores) | {"top_logprobs": [self._entry(one, scores) for one in [*scores][:5]]}
                for letter, scores in steps
            ]
            choice["logprobs"] = {"content": entries}
        return choice

    def _entry(self, letter, scores):
        return {"token": self.spelling.get(letter, letter), "logprob": scores.get(letter, -20.0)}


def refuse(request, message):
    return request.reply({"error": {"message": message}}, 400)
