import json

import pytest

from samestream.config.load import load_setup
from samestream.config.pack_files import load_packs
from samestream.core.errors import UsageError
from tests.support.backend import DONE, chunk, says, sse, text
from tests.support.offline import PACKS, however_cut, normalize, outgoing, tools
from tests.support.protocols import call, ending

TYPES = {"x": {"type": "integer"}, "s": {"type": "string"}, "on": {"$ref": "#/$defs/flag"}, "items": {"type": "array"}}
TYPES["maybe"] = {"anyOf": [{"type": "string"}, {"type": "null"}]}
TOOLS = tools("g", f={"type": "object", "properties": TYPES, "$defs": {"flag": {"type": "boolean"}}})
F, G = {"name": "f", "arguments": {"x": 1}}, {"name": "g", "arguments": {}}
BEGIN, SEP, END = "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"
WRITTEN = {
    "Qwen3-Coder-30B": "<tool_call>\n<function=f>\n<parameter=x>\n1\n</parameter>\n</function>\n</tool_call>\n"
    "<tool_call>\n<function=g>\n</function>\n</tool_call><|im_end|>",
    "Llama-3.1-8B": '<|python_tag|>{"name":"f","parameters":{"x":1}}; {"name":"g","parameters":{}}<|eom_id|>',
    "Llama-4-Scout": "[f(x=1), g()]<|eot|>",
    "Mistral-7B": '[TOOL_CALLS] [{"name":"f","arguments":{"x":1}}, {"name":"g","arguments":{}}]</s>',
    "Devstral-Small": '[TOOL_CALLS]f[ARGS]{"x":1}[TOOL_CALLS]g[ARGS]{}</s>',
    "DeepSeek-V3": f'<｜tool▁calls▁begin｜>{BEGIN}function{SEP}f\n```json\n{{"x":1}}\n```{END}\n'
    f"{BEGIN}function{SEP}g\n```json\n{{}}\n```{END}<｜tool▁calls▁end｜><｜end▁of▁sentence｜>",
    "DeepSeek-V3.1": f'<｜tool▁calls▁begin｜>{BEGIN}f{SEP}{{"x":1}}{END}{BEGIN}g{SEP}{{}}{END}<｜tool▁calls▁end｜>',
    "DeepSeek-V3.2": '<｜DSML｜function_calls>\n<｜DSML｜invoke name="f">\n<｜DSML｜parameter name="x" string="false">1'
    '</｜DSML｜parameter>\n</｜DSML｜invoke>\n<｜DSML｜invoke name="g"></｜DSML｜invoke></｜DSML｜function_calls>',
    "GLM-4.5-Air": "<tool_call>f\n<arg_key>x</arg_key>\n<arg_value>1</arg_value>\n</tool_call>\n"
    "<tool_call>g</tool_call><|observation|>",
    "gpt-oss-20b": '<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"x":1}<|call|>'
    "<|start|>assistant to=functions.g<|channel|>commentary<|message|>{}<|call|>",
}


@pytest.mark.parametrize("model", WRITTEN)
def test_each_familys_calls(model):
    answer = however_cut(WRITTEN[model], model=model, tools=TOOLS)
    assert (answer.content, answer.tool_calls, answer.finish_reason) == ("", [F, G], "tool_calls")


@pytest.mark.parametrize("model", WRITTEN)
def test_a_marked_call_to_a_tool_that_is_not_offered_is_a_call(model):
    answer = however_cut(WRITTEN[model], model=model, tools=tools("other"))
    is_bare = model == "Llama-4-Scout"  # without a marker, only an offered name shows that this is a call
    expected = ("[f(x=1), g()]", []) if is_bare else ("", [F, G])
    assert (answer.content, answer.tool_calls) == expected


def test_glm4_has_no_marker():
    assert however_cut('f\n{"x": 1}<|observation|>', model="glm-4-9b-chat", tools=TOOLS).tool_calls == [F]
    assert however_cut("f is a letter", model="glm-4-9b-chat", tools=TOOLS).content == "f is a letter"


@pytest.mark.parametrize(
    ("key", "written", "value"),
    [
        ("s", "007", "007"),
        ("s", '  a "b\n\n', '  a "b\n\n'),
        ("x", "many", "many"),
        ("on", "True", True),
        ("items", '[1, "a"]', [1, "a"]),
        ("maybe", "12", "12"),
        ("maybe", "null", None),
        ("unlisted", "1.5", 1.5),
    ],
)
def test_xml_values_take_their_types_from_the_schema(key, written, value):
    call = f"<tool_call><function=f><parameter={key}>\n{written}\n</parameter></function></tool_call>"
    assert however_cut(call, tools=TOOLS).tool_calls[0]["arguments"] == {key: value}


def test_python_calls_are_never_run():
    written = "[f(x=__import__('os').getpid())]"
    assert however_cut(written, model="llama-4", tools=TOOLS).content == written


def test_mistral_gets_ids_that_its_template_accepts():
    assert all(
        len(one) == 9 and one.isalnum() for one in however_cut(WRITTEN["Mistral-7B"], model="mistral", tools=TOOLS).ids
    )


@pytest.mark.parametrize(
    ("request_", "written", "reasoning"),
    [
        ({"model": "DeepSeek-R1-Distill-Qwen-7B"}, "Hm.\n</think>\n\nYes", "Hm."),
        ({"model": "QwQ-32B"}, "<think>\nHm.</think>Yes", "Hm."),
        ({"model": "Qwen3-8B"}, "<think>Hm.</think>Yes", "Hm."),
        ({"model": "Qwen3-8B"}, "Yes", ""),
        ({"model": "Qwen3.5-9B"}, "Hm.</think>Yes", "Hm."),
        ({"model": "Qwen3.5-9B", "chat_template_kwargs": {"enable_thinking": False}}, "Yes", ""),
        ({"model": "DeepSeek-V3.1"}, "Yes", ""),
        ({"model": "DeepSeek-V3.1", "chat_template_kwargs": {"thinking": True}}, "Hm.</think>Yes", "Hm."),
        ({"model": "GLM-4.7"}, "Hm.</think>Yes<|user|>", "Hm."),
        ({"model": "Magistral-Small"}, "[THINK]Hm.[/THINK]Yes</s>", "Hm."),
        ({"model": "gemma-4-it"}, "<|channel>thought\nHm.<channel|>Yes<turn|>", "Hm."),
        (
            {"model": "gpt-oss"},
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes<|return|>",
            "Hm.",
        ),
        ({"model": "gpt-oss"}, "Yes", ""),
        ({"model": "mine", "rules": [{"pack": "open-think"}]}, "Hm.</think>Yes", "Hm."),
        ({"model": "alias", "rules": [{"model": "MiniMax-M2"}]}, "Hm.</think>Yes", "Hm."),
        ({"model": "qwen2.5"}, "Yes<|im_end|>\n<|im_start|>user\nMore?", ""),
        ({"model": "llama-3.1"}, "Yes<|eot_id|><|start_header_id|>assistant", ""),
    ],
)
def test_reasoning_markers_end_tokens_and_leaked_roles(request_, written, reasoning):
    answer = however_cut(written, **request_)
    assert (answer.reasoning, answer.content) == (reasoning, "Yes")


def test_a_backend_that_parses_reasoning_itself_is_left_alone():
    answer = normalize([sse(chunk({"reasoning_content": "Hm."}), text("Yes"), DONE)], model="deepseek-r1").answer
    assert (answer.reasoning, answer.content) == ("Hm.", "Yes")


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("Qwen/Qwen3-4B-Instruct-2507", "qwen"),
        ("qwen3:8b", "qwen3"),
        ("Qwen3-30B-A3B-Thinking-2507", "qwen3-thinking"),
        ("deepseek-ai/DeepSeek-R1-0528-Qwen3-8B", "deepseek-r1"),
        ("DeepSeek-R1-Distill-Llama-8B", "deepseek-r1"),
        ("zai-org/GLM-4.6", "glm4.5"),
    ],
)
def test_the_most_specific_pack_matches(name, pack):
    assert PACKS.for_model(name).pack == pack


def test_models_that_loop_when_greedy_get_their_makers_values():
    makers = {"temperature": 0.6, "top_p": 0.95, "top_k": 20, "seed": 42}
    assert makers.items() <= outgoing("vllm", model="qwen3").body.items()
    assert "top_k" not in outgoing("openai", model="qwen3").body
    assert {"temperature": 0, "top_p": 1}.items() <= outgoing("vllm", model="qwen3", temperature=0).body.items()


def test_stops_are_kept_from_a_backend_that_would_apply_them_to_thinking():
    body = outgoing("llamacpp", model="qwen3", stop="\n").body
    assert "stop" not in body and body["stream"]
    assert outgoing("llamacpp", model="qwen3", stop="\n", enable_thinking=False).body["stop"] == ["\n"]


async def test_users_add_their_own_packs(start, backend, tmp_path):
    (tmp_path / "packs").mkdir()
    (tmp_path / "packs/model.yaml").write_text(
        "pack: mine\nmatch: q*\nend_tokens: <bye>\ntool_calls:\n- {open: <call>, close: </call>}"
    )
    (tmp_path / "packs/server.yml").write_text(
        "dialect: own\nextends: vllm\nparameters:\n  top_k: {send_as: k, neutral: 0}"
    )
    backend.plays(*says(f"<call>{json.dumps(F)}</call><bye>"))
    answer = (await (await start(packs="packs", main={"dialect": "own"})).ask(model="qwen", tools=TOOLS)).answer
    assert (answer.content, answer.tool_calls) == ("", [F])
    assert {"k": 0, "repetition_penalty": 1}.items() <= backend.posts[0].json.items()


@pytest.mark.parametrize(
    ("pack", "message"),
    [
        ("pack: a\nend_token: x", r"own.yaml:2: end_token: unknown key; did you mean `end_tokens`"),
        ("pack: a\nextends: qwn", r"own.yaml:2: extends: no pack is called `qwn`; did you mean `qwen`"),
        ("pack: a\ntool_calls:\n- {syntax: pattern, starts: a, call: '('}", r"own.yaml:3: .*not a regular expression"),
        ("match: a", r"own.yaml:1: a pack starts with"),
    ],
)
def test_a_mistake_in_a_pack_names_its_line(configure, tmp_path, pack, message):
    (tmp_path / "own.yaml").write_text(pack)
    with pytest.raises(UsageError, match=message):
        load_setup({"config": configure(packs="own.yaml")})


def test_half_a_channel_marker_is_text_however_it_is_cut():
    assert however_cut("<|chan<|message|>a", model="gpt-oss").content == "<|chan<|message|>a"


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("parameters: {prompt: {send_as: inputs}}", "`prompt` is the input"),
        ("protocol: olama", "did you mean `ollama`"),
    ],
)
def test_a_dialect_that_could_not_work_is_refused(tmp_path, line, problem):
    (tmp_path / "mine.yaml").write_text(f"dialect: mine\n{line}")
    with pytest.raises(UsageError, match=problem):
        load_packs([tmp_path])


def test_an_empty_key_adds_nothing_to_an_inherited_list(tmp_path):
    (tmp_path / "mine.yaml").write_text("pack: mine\nextends: kimi-k3\nwrappers:\ntool_calls:")
    models = load_packs([tmp_path]).models
    assert models["mine"].wrappers == models["kimi-k3"].wrappers != []


async def test_a_call_with_true_is_no_double_of_one_with_1(proxy, backend):
    backend.plays(
        text('<tool_call>{"name": "f", "arguments": {"a": true}}</tool_call>'), call(0, "f", '{"a":1}'), *ending("stop")
    )
    assert len((await proxy.ask(tools=tools("f"))).json["choices"][0]["message"]["tool_calls"]) == 2
