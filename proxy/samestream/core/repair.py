"""The stable names of repairs and flags, as the docs, the journal and the metrics have them."""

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
    drop_end_token = auto()
    cut_stop = auto()
    trim = auto()
    cut_loop = auto()
    surface_error = auto()


class Flag(StrEnum):
    loop = auto()
    nan_logits = auto()
    empty = auto()
    truncated_prompt = auto()
    drift = auto()
