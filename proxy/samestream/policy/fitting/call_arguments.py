"""Makes the arguments of past calls a JSON object, because servers parse them for the template."""

import json

from samestream.core import jsonio
from samestream.core.jsonio import Object
from samestream.policy.fitting.draft import Draft, calls_of, has_function


def _valid(call: Object, function: Object) -> Object:
    written = function.get("arguments")
    value = jsonio.arguments_value(written) if type(written) is str else written
    if type(written) is str and type(value) is dict:
        return call
    if type(value) is str and type(jsonio.arguments_value(value)) is dict:  # encoded twice
        arguments = value
    elif written is None or (type(written) is str and written.strip() in ("", "null")):
        arguments = "{}"
    else:  # the model still has to see what it wrote, to understand the tool's error
        arguments = json.dumps(written if type(written) is dict else {"invalid": written}, ensure_ascii=False)
    return call | {"function": function | {"arguments": arguments}}


def _with_valid_calls(message: Object) -> Object:
    calls = [_valid(call, call["function"]) if has_function(call) else call for call in calls_of(message)]
    return message | {"tool_calls": calls} if calls != calls_of(message) else message


def fix_past_arguments(draft: Draft) -> bool:
    return draft.change_each("assistant", _with_valid_calls)
