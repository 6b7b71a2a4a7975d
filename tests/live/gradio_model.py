"""The usual chat Space: transformers behind gr.ChatInterface, with sliders that stop at 0.1. Takes its port."""

import sys
import threading

import gradio as gr
import transformers

tokenizer = transformers.AutoTokenizer.from_pretrained("smol")
model = transformers.AutoModelForCausalLM.from_pretrained("smol", dtype="float32")


def respond(message, history, max_new_tokens, temperature, top_p, top_k, repetition_penalty):
    earlier = [{"role": one["role"], "content": one["content"][0]["text"]} for one in history]
    messages = [*earlier, {"role": "user", "content": message}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    streamer = transformers.TextIteratorStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    knobs = {
        "temperature": temperature,
        "top_p": top_p,
        "top_k": top_k,
        "repetition_penalty": float(repetition_penalty),
    }
    options = {**inputs, "streamer": streamer, "max_new_tokens": max_new_tokens, "do_sample": True} | knobs
    threading.Thread(target=model.generate, kwargs=options).start()
    text = ""
    for piece in streamer:
        text += piece
        yield text


sliders = [
    gr.Slider(1, 1024, 256, step=1, label="Max new tokens"),
    gr.Slider(0.1, 4, 0.6, label="Temperature"),
    gr.Slider(0.05, 1, 0.9, label="Top-p (nucleus sampling)"),
    gr.Slider(1, 1000, 50, step=1, label="Top-k"),
    gr.Slider(1, 2, 1.2, label="Repetition penalty"),
]
gr.ChatInterface(respond, additional_inputs=sliders).launch(
    server_name="127.0.0.1", server_port=int(sys.argv[1]), ssr_mode=False
)
