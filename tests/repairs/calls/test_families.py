"""Each family's name finds its pack, which reads a thought and a call however the text is cut."""

import json

import pytest

from tests.support.backend import DONE, chunk, sse
from tests.support.offline import PACKS, normalize, tools

XML = "Hm</think><tool_call>\n<function=f>\n<parameter=a>\nx</parameter>\n</function>\n</tool_call>"
PAIR = "<arg_key>a</arg_key><arg_value>x</arg_value>"
WRITTEN = {
    "Qwen/QwQ-32B": 'Hm</think><tool_call>{"name": "f", "arguments": {"a": "x"}}</tool_call>',
    "Qwen/Qwen4-35B-A3B": XML,
    "stepfun-ai/Step-3.5-Flash": XML,
    "nvidia/NVIDIA-Nemotron-3-Nano-30B": XML,
    "XiaomiMiMo/MiMo-V2-Flash": f"<think>{XML}",
    "inclusionAI/Ling-3.0-flash": f"Hm</think><tool_call>f{PAIR}</tool_call><|role_end|>",
    "tencent/Hy3": f"<think>Hm</think><tool_calls>\n<tool_call>f<tool_sep>{PAIR}</tool_call>\n</tool_calls>",
    "Hunyuan-A13B-Instruct": "<think>Hm</think><answer>"
    '<tool_calls>[{"name": "f", "arguments": {"a": "x"}}]</tool_calls></answer>',
    "ERNIE-4.5-21B-A3B-Thinking": 'Hm</think><tool_call>{"name": "f", "arguments": {"a": "x"}}</tool_call>',
    "MiniCPM5-1B": 'Hm</think><function name="f"><param name="a"><![CDATA[x]]></param></function>',
    "stepfun-ai/step3": "Hm</think><｜tool_calls_begin｜><｜tool_call_begin｜>function<｜tool_sep｜>"
    '<steptml:invoke name="f"><steptml:parameter name="a">x</steptml:parameter></steptml:invoke>'
    "<｜tool_call_end｜><｜tool_calls_end｜>",
    "c4ai-command-a-03-2025": "<|START_THINKING|>Hm<|END_THINKING|><|START_ACTION|>[\n"
    '{"tool_call_id": "0", "tool_name": "f", "parameters": {"a": "x"}}\n]<|END_ACTION|>',
    "Muse-Glimmer-30B": " to=self<|message|>Hm<|eom|><|start|>assistant to=f<|message|><atem:function_calls>"
    '<atem:invoke name="f"><atem:parameter name="a">x</atem:parameter></atem:invoke></atem:function_calls><|eot|>',
    "Inkling": "<|content_thinking|>Hm<|end_message|><|message_model|>f<|content_invoke_tool_json|>"
    '{"name":"f","args":{"a":"x"}}<|end_message|>',
}


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("name", WRITTEN)
def test_a_thought_and_a_call(name, size):
    text = WRITTEN[name]
    events = [*(chunk({"content": text[at : at + size]}) for at in range(0, len(text), size)), chunk(finish="stop")]
    rules = [{"pack": PACKS.for_model(name).pack}]
    answer = normalize([sse(one) for one in (*events, DONE)], tools=tools("f"), rules=rules).answer
    assert (answer.reasoning, answer.content or "", answer.finish_reason) == ("Hm", "", "tool_calls")
    assert '"x"' in json.dumps(answer.calls).replace("\\", "") and "CDATA" not in str(answer.calls)
