"""Real Gradio apps around a scripted model, each on a port of its own. Runs in an environment that has Gradio.

The model answers with what it was given, as JSON, unless the message asks for something else.
"""

import hashlib
import json
import threading
import time

import gradio as gr

MAJOR = int(gr.__version__.partition(".")[0])
MESSAGES = {"type": "messages"} if MAJOR == 5 else {}
events = []


def flat(value):
    """A history in any of Gradio's shapes, as a list of texts."""
    if isinstance(value, dict):
        return flat(value["content"]) if "content" in value else [value.get("text") or "<file>"]
    if isinstance(value, tuple) or not isinstance(value, list | str | None):
        return ["<file>"]
    return [text for item in value for text in flat(item)] if isinstance(value, list) else [value] * (value is not None)


def digest(path):
    with open(path["path"] if isinstance(path, dict) else path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()


def model(message, **given):
    if message == "events":
        yield json.dumps(events)
    elif message == "chinese":
        yield "Thinking..."
        data = "你好 😀🎉".encode()
        for end in range(1, len(data) + 1):
            yield data[:end].decode(errors="replace")
            time.sleep(0.06)
    elif message in ("fail", "crash", "quota", "rewrite"):
        if message == "quota":
            raise gr.Error(
                "You have exceeded your free ZeroGPU quota (60s requested vs. 12s left). Try again in 1:02:03."
            )
        yield "So far"
        time.sleep(0.1)
        if message != "rewrite":
            raise gr.Error("Out of memory") if message == "fail" else ValueError("private")
        yield "Something else"
    elif message == "endless":
        for count in range(1, 600):
            events.append("tick")
            yield " ".join(map(str, range(count)))
            time.sleep(0.05)
    else:
        whole = json.dumps({"message": message} | given, ensure_ascii=False)
        for end in (5, 9, 14, len(whole)):
            yield whole[:end]


def respond(message, history, system_message, max_tokens, temperature, top_p):
    yield from model(message, history=flat(history), system=system_message, knobs=[max_tokens, temperature, top_p])


def look(message, history):
    return next(
        reversed([*model(message["text"], history=flat(history), files=[digest(one) for one in message["files"]])])
    )


def chat():
    inputs = [
        gr.Textbox("Be friendly.", label="System message"),
        gr.Slider(1, 2048, 512, step=1, label="Max new tokens"),
    ]
    inputs += [gr.Slider(0.1, 4, 0.7, label="Temperature"), gr.Slider(0.1, 1, 0.95, label="Top-p (nucleus sampling)")]
    return gr.ChatInterface(respond, additional_inputs=inputs, concurrency_limit=4)


def shown(pairs):
    if MAJOR == 4:
        return pairs
    return [
        {"role": role, "content": text}
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
        if text is not None
    ]


def chained(stateful):
    """Add the text, generate, clear: as Xinference's vision page and role-play Spaces do."""

    def add_text(text, chatbot, image):
        earlier = flat(chatbot)
        state = {"text": text, "history": earlier, "image": image and digest(image)}
        return "", shown([*map(list, zip(earlier[::2], earlier[1::2], strict=True)), [text, None]]), state

    def generate(state, k, heat, mode):
        pairs = [*map(list, zip(state["history"][::2], state["history"][1::2], strict=True))]
        for text in model(state["text"], history=state["history"], image=state["image"], knobs=[k, heat, mode]):
            yield shown([*pairs, [state["text"], text]])

    def clear():
        events.append("clear")
        return [], None

    def reply(text, chatbot):
        earlier = flat(chatbot)
        for answer in model(text, history=earlier):
            yield "", shown([*map(list, zip(earlier[::2], earlier[1::2], strict=True)), [text, answer]])

    with gr.Blocks() as app:
        chatbot, box = gr.Chatbot(**MESSAGES), gr.Textbox()
        if not stateful:
            box.submit(reply, [box, chatbot], [box, chatbot])
            return app
        state, image = gr.State(), gr.Image(type="filepath")
        knobs = [
            gr.Slider(1, 100, 40, step=1, label="Top-k"),
            gr.Slider(0, 2, 0.8, label="Heat"),
            gr.Radio(["a", "b"], value="a"),
        ]
        box.submit(add_text, [box, chatbot, image], [box, chatbot, state], queue=False).then(
            generate, [state, *knobs], [chatbot], concurrency_limit=1
        )
        gr.Button().click(clear, None, [chatbot, state])
    return app


def launch(app):
    return app.launch(
        server_name="127.0.0.1", prevent_thread_lock=True, quiet=True, **({"ssr_mode": False} if MAJOR > 4 else {})
    )[1]


if __name__ == "__main__":
    apps = {
        "chat": chat(),
        "multimodal": gr.ChatInterface(look, multimodal=True, **MESSAGES),
        "chained": chained(True),
        "blocks": chained(False),
    }
    print("apps:", json.dumps({name: launch(app).rstrip("/") for name, app in apps.items()}), flush=True)
    threading.Event().wait()
