"""The stable names of repairs, flags and fitting rules, as used in the docs, the journal and the metrics."""

from enum import StrEnum, auto
from typing import Self


class Described(StrEnum):
    """A name with the sentence that the console and the docs show. After a change, run `make docs`."""

    meaning: str

    def __new__(cls, name: str, meaning: str = "") -> Self:
        member = str.__new__(cls, name)
        member._value_ = name
        member.meaning = meaning
        return member


# Each name has one line, as in a table.
# ruff: noqa: E501
# fmt: off
class Repair(Described):
    fix_framing = auto(), "The backend's events were badly framed, for example with CR line endings, as JSON lines, or without a space after `data:`."
    fix_json = auto(), "The backend's JSON held control characters, invalid UTF-8, NaN or infinity. Such numbers became -9999."
    fix_envelope = auto(), "The backend's `id`, `created`, `object` or `model` was wrong, or changed between chunks."
    fix_choice_index = auto(), "The choice's index was missing, or counted tokens."
    fix_role = auto(), "The role was missing or repeated."
    fix_logprobs = auto(), "The log-probabilities lacked fields, or had another route's shape."
    join_content_parts = auto(), "The content came as a list of parts, which were joined."
    join_characters = auto(), "A character that was split between chunks was joined. A lone half became U+FFFD."
    convert_form = auto(), "The backend streamed when it was asked not to, or the reverse."
    drop_empty_delta = auto(), "An empty chunk was left out."
    split_finish = auto(), "Output and the finish reason came in one chunk, and were sent apart."
    delay_finish = auto(), "Output came after the finish reason, so the finish was moved to the end."
    map_finish_reason = auto(), "The backend's own finish reason, such as `eos_token`, was replaced by OpenAI's. An unknown one became `stop`, unless it named a failure."
    add_finish = auto(), "The backend sent `[DONE]` without a finish reason, so `stop` was added. From llama-cpp-python, such an ending is an error instead."
    drop_repeated_finish = auto(), "A second finish reason was left out. If either was `length`, the client got `length`."
    fix_tool_finish = auto(), "The finish reason was changed to agree with whether the answer had a tool call. A call that the client forced by name kept `stop`."
    add_done = auto(), "The missing `[DONE]` was added."
    move_usage = auto(), "The token counts were moved to a chunk of their own."
    fix_usage = auto(), "Negative or missing token counts were dropped, or the total was added."
    fix_call_shape = auto(), "A tool call's fields had the wrong types, lacked `type`, or were copied into `function_call`."
    fix_call_index = auto(), "The tool calls' indexes were missing, shared or had gaps, so the calls were renumbered."
    fix_call_id = auto(), "A tool call's id was missing, shared or changing, so it got one stable id."
    fix_call_name = auto(), "A tool's name was repeated, late, in pieces or mixed with markers. A missing name became that of the only offered tool."
    fill_arguments = auto(), "A finished tool call had no arguments, so it got `{}`."
    drop_resent_arguments = auto(), "A tool call's arguments came twice, or after `{}`, and were sent once."
    rename_reasoning = auto(), "The reasoning came only as `reasoning`, and was also sent as `reasoning_content`."
    lift_reasoning = auto(), "A thinking block in the text was moved to the reasoning field."
    lift_tool_calls = auto(), "A tool call that the model wrote as text became a real call."
    restore_answer = auto(), "The model never closed the thinking block that its template had opened, so that text became the answer."
    type_arguments = auto(), "Arguments were encoded twice, or held a string such as `\"2\"` where the schema allows none. They got the schema's types."
    drop_doubled_call = auto(), "The same call came both as text and as a call, and was sent once."
    drop_wrapper = auto(), "The model's markers around the answer were removed."
    drop_end_token = auto(), "An end-of-turn token at the very end was removed."
    cut_stop = auto(), "The answer was cut at a stop string."
    trim = auto(), "White space around the answer was removed, as a rule asked."
    cut_loop = auto(), "The model was repeating itself, so its answer or its thinking was ended."
    surface_error = auto(), "The backend sent an error under status 200, and the client got a real error."
    drop_trailing_comma = auto(), "A comma before a closing bracket was removed from a call's arguments."
    escape_characters = auto(), "A raw control character or an invalid escape in a call's arguments was escaped."
    convert_python = auto(), "A call's arguments were a Python literal, and were rewritten as JSON."
    close_brace = auto(), "A call that was written as text lacked its last brace, which was added."
    fix_name_case = auto(), "A tool's name got the letter case of the one offered tool that matched."
    drop_extra_calls = auto(), "The request had `parallel_tool_calls: false`, so calls after the first were left out."
    wrap_arguments = auto(), "The request named a tool and the model wrote only its arguments, which became the call."
    unwrap_json = auto(), "The request asked for JSON, so a fence or a sentence around it was removed."
    cut_white_space = auto(), "The request asked for JSON, and 512 characters of white space in a row ended the answer."
    ask_again = auto(), "The answer broke the request's format, strict schema or `tool_choice`, so the model was asked again."
    finish_thought = auto(), "The turn ended in its thinking, so the model was asked to go on."
    rank_results = auto(), "The rerank results were sorted by score and cut to `top_n`."


# Healthy servers need these on most answers, and they leave the model's output as it is.
ROUTINE_REPAIRS = frozenset(
    {
        Repair.fix_framing,
        Repair.fix_envelope,
        Repair.fix_role,
        Repair.fix_logprobs,
        Repair.convert_form,
        Repair.drop_empty_delta,
        Repair.split_finish,
        Repair.map_finish_reason,
        Repair.drop_repeated_finish,
        Repair.add_done,
        Repair.move_usage,
        Repair.rename_reasoning,
    }
)


class Flag(Described):
    loop = auto(), "The model repeated itself."
    nan_logits = auto(), "The model wrote a flood of `!`, which usually means that float16 overflowed. Run it in bfloat16 or float32."
    empty = auto(), "The answer had no text and no tool call."
    truncated_prompt = auto(), "A `truncate` rule shortened the prompt."
    drift = auto(), "The backend's last answer to the same request was different."
    resumed = auto(), "The stream broke, and the proxy made another attempt to finish it."
    unknown_tool = auto(), "The model called a tool that was not offered, or that `tool_choice` did not allow."
    invalid_json = auto(), "A call's arguments, or an answer that had to be JSON, were not valid JSON or nested over 500 deep."
    schema_mismatch = auto(), "A call's arguments, or an answer, did not fit their schema."
    missing_call = auto(), "The answer lacked the call that `tool_choice` demanded."
    fallback = auto(), "The backend failed, so its fallback was asked."


class Fit(Described):
    drop_nonce = auto(), "Claude Code's `x-anthropic-billing-header` line was removed from the system prompt, because it changes with every request and defeats caches."
    set_thinking_switch = auto(), "Thinking was switched on or off with the parameter that this server reads."
    nearest_effort = auto(), "The template refused the `reasoning_effort` or a thinking switch, so the nearest accepted setting was sent."
    narrow_tools = auto(), "The server ignored `tool_choice`, so it was offered only the allowed tools, or no tools for `none`."
    simplify_schemas = auto(), r"Schema keywords that the server may refuse, such as `uniqueItems`, `maxLength: 5000`, `\d` in a `pattern` or a dangling `$ref`, were moved into descriptions."
    move_past_reasoning = auto(), "Earlier reasoning was copied to the field that this server reads."
    fix_past_arguments = auto(), "An earlier call's arguments were not a JSON object. Empty ones became `{}`, and broken ones `{\"invalid\": \"…\"}`."
    describe_tools = auto(), "The template left tools out, so the system message described them."
    tool_turns_as_text = auto(), "The template left out calls or results, so they were written as `<tool_call>` and `<tool_response>` text."
    name_tool_results = auto(), "Each tool result was given its tool's name."
    map_call_ids = auto(), "Call ids were rewritten into the form that the template demands."
    rename_developer = auto(), "Developer messages became system messages, because the model would not have seen them."
    join_systems = auto(), "The leading system messages were joined, because the template shows only one."
    move_late_system = auto(), "A system message in mid-conversation was moved into the user turn beside it, which kept the cached prefix."
    system_to_user = auto(), "The template would have hidden the system message, so it was moved into the first user turn."
    add_assistant_turn = auto(), "The template refused a user turn after a tool result, so an assistant's \"OK.\" was put between them."
    join_turns = auto(), "Turns of one speaker were joined, because the template or the server demands that speakers alternate."
    add_first_turn = auto(), 'The template demanded a first user turn, so "Hello." or "Begin." was added.'
    split_choices = auto(), "The server could not return several choices, so each was requested in turn, with the next seed."
    lower_max_tokens = auto(), "`max_tokens` was lowered to the room that the context had left. It was left out where Xinference would have cut the prompt."
    no_token_limit = auto(), "A negative `max_tokens` was taken to mean no limit."
    withhold_seed = auto(), "The proxy added no seed, because a seed can crash this server."
    describe_format = auto(), "The `response_format` was described in the system message, because a grammar hides the schema's descriptions or none enforced the format."
    withhold_format = auto(), "The `response_format` was not sent, because its grammar would rule out tool calls or was refused."
    note_pictures = auto(), "Earlier pictures became a note, because the model could not take them, or not so many."
    note_attachments = auto(), "Earlier files, sound or video became a note, because the model could not take them."
    read_files = auto(), "A text file or a PDF was replaced by its name and text."
    convert_media = auto(), "Media was sent in the form that this server takes, such as PNG for WebP, or `input_audio` for `audio_url`."
    move_result_media = auto(), "A tool result's attachments were moved to a user turn after it."
    drop_empty_lists = auto(), "An empty `tools` or `tool_calls` list was left out."
    drop_empty_turn = auto(), "An empty last assistant turn was left out."
    continue_last_turn = auto(), "The server was told to continue the last assistant turn."
    fill_in_middle = auto(), "The `suffix` was written into the prompt with the model's fill-in tokens."
    restore_thoughts = auto(), "The reasoning that the client had dropped from earlier turns was put back."
    keep_thoughts = auto(), "The request offered tools, so the template's `preserve_thinking` or `clear_thinking` was set to keep earlier reasoning. The client had set neither."
    join_notes = auto(), "An agent's note was joined to the tool result before it, so that the template kept the earlier reasoning."
# fmt: on


MEANINGS: dict[str, str] = {name: name.meaning for names in (Repair, Flag, Fit) for name in names}


class Lesson(StrEnum):
    """What a backend has shown about itself, by a refusal, a probe or an answer. Fitting acts on it."""

    no_tools = auto()
    no_tool_turns = auto()
    no_tool_choice = auto()
    no_pictures = auto()
    no_files = auto()
    no_video = auto()
    no_audio = auto()
    no_result_media = auto()  # a tool's result must be text
    plain_pictures = auto()  # it could not decode a picture
    no_prefill = auto()
    plain_schemas = auto()
    no_grammar = auto()  # even the plain form of this request's schema is refused
    no_seed = auto()  # a seed may crash it while it samples
    unenforced = auto()  # it broke a promise that its dialect says it keeps
