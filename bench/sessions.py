"""The cached share and the time to the first token for a client that forgets the model's thoughts.

Usage: python -m bench.sessions [direct] [proxy]

The model is SmolLM3-3B on llama-server. Its own template shows no past thoughts, so it gets one that does.
"""

import sys

from tests.live import servers
from tests.live.conftest import proxied

TEMPLATE = (
    "{% for one in messages %}{{ '<|im_start|>' + one.role + '\\n' }}"
    "{% if one.reasoning_content %}{{ '<think>\\n' + one.reasoning_content.strip() + '\\n</think>\\n' }}{% endif %}"
    "{{ one.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n<think>\\n' }}{% endif %}"
)
SYSTEM = "Reasoning Mode: /think\n\nThink very briefly, and then answer in one short sentence."
QUESTIONS = ("What is 17 + 25?", "Add 1.", "Add 2.")


def session(way, url):
    messages = [{"role": "system", "content": SYSTEM}]
    for number, question in enumerate(QUESTIONS, 1):
        messages.append({"role": "user", "content": question})
        request = {"model": "smol", "messages": messages, "temperature": 0, "max_tokens": 400, "cache_prompt": True}
        answer = servers.call(f"{url}/v1/chat/completions", request)
        messages.append({"role": "assistant", "content": answer["choices"][0]["message"]["content"] or ""})
        timings = answer["timings"]
        prompt = timings["cache_n"] + timings["prompt_n"]
        print(
            f"| {way} | {number} | {prompt} | {timings['cache_n'] / prompt:.0%} | {timings['prompt_ms']:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    print("| Way | Turn | Prompt tokens | Cached | Reading the prompt (ms) |\n|---|---|---|---|---|")
    for way in sys.argv[1:] or ("direct", "proxy"):  # each on a fresh server, whose cache is empty
        with servers.running_smollm3(TEMPLATE) as direct, proxied("--upstream", direct, "--journal", "off") as proxy:
            session(way, proxy if way == "proxy" else direct)
