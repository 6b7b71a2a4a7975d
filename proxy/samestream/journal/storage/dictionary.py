"""What most records have in common, so that zstd can compress even a short one.

Stored data refers to these exact bytes: changing them means a new format version.
"""

DICTIONARY = (
    rb'{"role":"system","content":"{"role":"tool","tool_call_id":"call_{"type":"text","text":"'
    rb'{"type":"image_url","image_url":{"url":"data:image/png;base64,[{"type":"function","function":{"name":"'
    rb'","description":"","parameters":{"type":"object","properties":{"type":"string"}},"required":["'
    rb'"tool_calls":[{"id":"call_","type":"function","function":{"name":"","arguments":"{\""reasoning_content":"'
    rb'"repairs":["add_done","add_finish","convert_form","drop_empty_delta","fix_envelope","fix_framing","fix_role",'
    rb'"move_usage","split_finish"],"flags":["error":{"status":502,"message":"","type":"server_error","param":null,'
    rb'"top_k":0,"min_p":0,"typical_p":1,"tfs_z":1,"top_n_sigma":-1,"repeat_penalty":1,"mirostat":0,'
    rb'"dry_multiplier":0,"xtc_probability":0,"dynatemp_range":0,"cache_prompt":false'
    rb"data: {\"id\": \"chat\", \"model\": \"\", \"created\": 17, \"object\": \"chat.completion.chunk\", "
    rb"\"choices\": [{\"index\": 0, \"delta\": {\"content\": \"\"}, \"logprobs\": null, \"finish_reason\": null}], "
    rb"\"usage\": {\"prompt_tokens\": , \"completion_tokens\": , \"total_tokens\": }}\r\n\r\n"
    rb'{"request":["{\"model\":\"\",\"messages\":[",[0,1],"],\"max_tokens\":,\"stream\":true}"],'
    rb'"sent":["{\"model\":\"\",\"messages\":[",[0,1],"],\"temperature\":0,\"seed\":42,\"top_p\":1,'
    rb"\"frequency_penalty\":0,\"presence_penalty\":0,\"top_k\":-1,\"min_p\":0,\"repetition_penalty\":1,"
    rb'\"stream\":true,\"stream_options\":{\"include_usage\":true}}"],'
    rb'"response":{"id":"chatcmpl-","object":"chat.completion","created":17,"model":"","choices":[{"index":0,'
    rb'"message":{"role":"assistant","content":"","refusal":null},"logprobs":null,"finish_reason":"stop",'
    rb'"stop_reason":null,"token_ids":null}],"system_fingerprint":"'
    rb'"deltas":{"text":"","lengths":[1,2,3,4,5,6,7,0],"waits":[0,0,1,1],"rest":[{},{},{"in_choice":{"token_ids":null}},'
    rb'{"finish":"stop"}]},"raw":{"status":200,"content_type":"text/event-stream; charset=utf-8application/json",'
    rb'"complete":true,"text":"data: {\"id\":\"chatcmpl-\",\"object\":\"chat.completion.chunk\",\"created\":17,'
    rb"\"model\":\"\",\"choices\":[{\"index\":0,\"delta\":{\"role\":\"assistant\",\"content\":\"\"},"
    rb"\"logprobs\":null,\"finish_reason\":null,\"token_ids\":null}]}\n\n\"finish_reason\":\"stop\"\"message\":"
    rb"\"choices\":[],\"usage\":{\"prompt_tokens\":,\"completion_tokens\":,\"total_tokens\":}}\n\n"
    rb'data: [DONE]\n\n","sizes":[],"times":[]}}'
    rb'{"id":"","started":17,"path":"/v1/chat/completions","fingerprint":"v1-","outcome":"ok","status":200,'
    rb'"source":"live","source":"journal","recording":"","caller":"","request_id":"","model":"","backend":"default",'
    rb'"dialect":"vllm","dialect":"xinference","sampling":"deterministic","injected":{"temperature":0,"seed":42,'
    rb'"top_p":1,"frequency_penalty":0,"presence_penalty":0,"top_k":-1,"min_p":0,"repetition_penalty":1},'
    rb'"answer_hash":"","usage":{"prompt_tokens":,"completion_tokens":,"total_tokens":},'
    rb'"timings":{"queued":0.000,"total":0.0,"first_output":0.0},"preview":"'
    rb'{"role":"assistant","content":"{"role":"user","content":"'
)
