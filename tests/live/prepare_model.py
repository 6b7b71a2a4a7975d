"""Download a small model into FOLDER/smol and convert it to FOLDER/smol-f32.gguf.

Usage: prepare_model.py FOLDER [REPOSITORY]. A vision model also gets FOLDER/projector.gguf.
Runs in an environment of its own, with huggingface_hub, safetensors, gguf and numpy.
"""

import json
import sys
from pathlib import Path

import gguf
import huggingface_hub
import numpy
import safetensors

CONTEXT = 2048  # small, so that an over-long prompt is cheap
LONGEST_SIDE = 1024  # pixels that the vision model sees; its usual 2,048 take a minute on two cores
FILES = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")

# The model's own template, extended to show tools and earlier calls.
TEMPLATE = (
    "{% if messages[0]['role'] != 'system' %}<|im_start|>system\n"
    "You are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n{% endif %}"
    "{% if tools %}{{ '<|im_start|>system\nTools:\n' }}"
    "{% for tool in tools %}{{ tool | tojson }}{{ '\n' }}{% endfor %}{{ '<|im_end|>\n' }}{% endif %}"
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\n' }}"
    "{% if message['content'] %}{{ message['content'] }}{% endif %}"
    "{% if message['tool_calls'] %}{% for call in message['tool_calls'] %}"
    "{{ '<tool_call>\n{\"name\": \"' + call['function']['name'] + '\", \"arguments\": ' }}"
    "{% if call['function']['arguments'] is string %}{{ call['function']['arguments'] }}"
    "{% else %}{{ call['function']['arguments'] | tojson }}{% endif %}{{ '}\n</tool_call>' }}"
    "{% endfor %}{% endif %}{{ '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


def update_json(path, **changes):
    merged = json.loads(path.read_text()) | changes
    path.write_text(json.dumps(merged, indent=1))
    return merged


def float32_tensors(path):
    for name, tensor in sorted(safetensors.deserialize(path.read_bytes())):
        assert tensor["dtype"] == "BF16", tensor["dtype"]
        high_halves = numpy.frombuffer(tensor["data"], numpy.uint16).astype(numpy.uint32)
        yield name, (high_halves << 16).view(numpy.float32).reshape(tensor["shape"])


def is_smollm3(config):
    return config.get("model_type") == "smollm3"


def add_tokenizer(writer, tokenizer, config, template):
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    added = {
        token["id"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in tokenizer["added_tokens"]
    }
    kinds = [added.get(number, gguf.TokenType.NORMAL) for number in range(len(ids))]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe" if is_smollm3(config) else "smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(kinds)
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)


def write_gguf(source, config, target, template=TEMPLATE):
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "smollm3" if is_smollm3(config) else "llama", use_temp_file=True)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(config["max_position_embeddings"] if is_smollm3(config) else CONTEXT)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads["q_proj"])
    add_tokenizer(writer, json.loads((source / "tokenizer.json").read_text()), config, template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in (one for file in sorted(source.glob("*.safetensors")) for one in float32_tensors(file)):
        if name.startswith(("model.vision_model", "model.connector")):
            continue
        name = name.replace("text_model.", "")
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring pairs where transformers rotates the two halves of a head.
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        if is_smollm3(config) and weights.ndim > 1:  # in float32 it would take 12 GB
            weights = weights.astype(numpy.float16)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weights)
    finish(writer)


def write_projector(source, config, target):
    vision, writer = config["vision_config"], gguf.GGUFWriter(target, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_preproc_image_size(LONGEST_SIDE)
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    writer.add_vision_use_gelu(True)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    for name, weights in float32_tensors(source / "model.safetensors"):
        if name.startswith(("model.vision_model", "model.connector")):
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), weights)
    finish(writer)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert_smollm3(folder, repository):
    """It keeps its own template and its context."""
    shards = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    for name in ("config.json", "tokenizer.json", "chat_template.jinja", *shards):
        source = Path(huggingface_hub.hf_hub_download(repository, name)).parent
    folder.mkdir()
    config = json.loads((source / "config.json").read_text())
    write_gguf(source, config, folder / "smol-f16.gguf", (source / "chat_template.jinja").read_text())


def main(folder, repository="HuggingFaceTB/SmolLM2-135M-Instruct"):
    source = folder / "smol"
    if "SmolLM3" in repository:
        return convert_smollm3(folder, repository)
    for name in FILES:  # by name, because not every mirror of the hub can list a repository
        huggingface_hub.hf_hub_download(repository, name, local_dir=source)
    config = update_json(source / "config.json", max_position_embeddings=CONTEXT, torch_dtype="float32")
    if "vision_config" in config:
        template = json.loads(Path(huggingface_hub.hf_hub_download(repository, "chat_template.json")).read_text())
        end_of_turn = json.loads((source / "generation_config.json").read_text())["eos_token_id"]
        text = config["text_config"] | {"eos_token_id": end_of_turn}
        write_gguf(source, text, folder / "smol-f32.gguf", template["chat_template"])
        write_projector(source, config, folder / "projector.gguf")
    else:
        update_json(source / "tokenizer_config.json", chat_template=TEMPLATE)
        write_gguf(source, config, folder / "smol-f32.gguf")
    return None


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
