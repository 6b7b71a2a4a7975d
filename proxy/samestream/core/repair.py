"""The stable names of repairs, flags and fitting rules, as used in the docs, the journal and the metrics."""

from enum import StrEnum, auto


class Repair(StrEnum):
    fix_framing = auto()
    fix_json = auto()
    fix_envelope = auto()
    fix_choice_index = auto()
    fix_role = auto()
    fix_logprobs = auto()
    join_content_parts = auto()
    join_characters = auto()
    convert_form = auto()
    drop_empty_delta = auto()
    split_finish = auto()
    delay_finish = auto()
    map_finish_reason = auto()
    add_finish = auto()
    drop_repeated_finish = auto()
    fix_tool_finish = auto()
    add_done = auto()
    move_usage = auto()
    fix_usage = auto()
    fix_call_shape = auto()
    fix_call_index = auto()
    fix_call_id = auto()
    fix_call_name = auto()
    fill_arguments = auto()
    drop_resent_arguments = auto()
    rename_reasoning = auto()
    lift_reasoning = auto()
    lift_tool_calls = auto()
    restore_answer = auto()
    type_arguments = auto()
    drop_doubled_call = auto()
    drop_wrapper = auto()
    drop_end_token = auto()
    cut_stop = auto()
    trim = auto()
    cut_loop = auto()
    surface_error = auto()
    drop_trailing_comma = auto()
    escape_characters = auto()
    convert_python = auto()
    close_brace = auto()
    fix_name_case = auto()
    drop_extra_calls = auto()
    wrap_arguments = auto()
    unwrap_json = auto()
    cut_white_space = auto()
    ask_again = auto()
    finish_thought = auto()
    rank_results = auto()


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


class Flag(StrEnum):
    loop = auto()
    nan_logits = auto()
    empty = auto()
    truncated_prompt = auto()
    drift = auto()
    resumed = auto()
    unknown_tool = auto()
    invalid_json = auto()
    schema_mismatch = auto()
    missing_call = auto()
    fallback = auto()


class Fit(StrEnum):
    drop_nonce = auto()
    set_thinking_switch = auto()
    nearest_effort = auto()
    narrow_tools = auto()
    simplify_schemas = auto()
    move_past_reasoning = auto()
    fix_past_arguments = auto()
    describe_tools = auto()
    tool_turns_as_text = auto()
    name_tool_results = auto()
    map_call_ids = auto()
    rename_developer = auto()
    join_systems = auto()
    move_late_system = auto()
    system_to_user = auto()
    add_assistant_turn = auto()
    join_turns = auto()
    add_first_turn = auto()
    split_choices = auto()
    lower_max_tokens = auto()
    no_token_limit = auto()
    withhold_seed = auto()
    describe_format = auto()
    withhold_format = auto()
    note_pictures = auto()
    note_attachments = auto()
    read_files = auto()
    convert_media = auto()
    move_result_media = auto()
    drop_empty_lists = auto()
    drop_empty_turn = auto()
    continue_last_turn = auto()
    fill_in_middle = auto()
    restore_thoughts = auto()
    keep_thoughts = auto()
    join_notes = auto()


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
