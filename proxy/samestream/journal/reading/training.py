"""Exports for fine-tuning: chats as templates read them, and the token ids that a server returned."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from samestream.apis.openai import assistant_message
from samestream.core.attempt import RecordedAttempt
from samestream.core.choices import stored_choices
from samestream.core.conversation import Conversation
from samestream.core.events import Delta
from samestream.core.jsonio import Object, arguments_value, listed
from samestream.core.messages import thought_in
from samestream.core.record import Record
from samestream.journal.reading.reports import FAULTY
from samestream.journal.reading.thoughts import thoughts_given
from samestream.journal.selection import Selection
from samestream.journal.sessions.turns import is_linkable
from samestream.journal.storage.store import Store
from samestream.journal.texts import events_of_answer


def chat_lines(record: Record) -> list[Object]:
    """One line for each choice, with that choice as the last turn.

    Empty unless the record is a finished chat with its bodies, and with no fault that a model should not learn.
    """
    if not (record.is_generation and record.kind == "chat" and record.outcome == "ok" and record.translated):
        return []
    if FAULTY.intersection(record.flags):
        return []
    tools = {"tools": record.translated["tools"]} if record.translated.get("tools") else {}
    finished = [choice for choice in stored_choices(record) if choice.finish not in ("length", "content_filter")]
    messages = record.translated["messages"]
    thoughts = thoughts_given(record, messages) if record.sent else {}
    history = [_as_templates_read(message, thoughts.get(at, "")) for at, message in enumerate(messages)]
    answers = [_as_templates_read(_turn(choice), "") for choice in finished]
    return [_origin(record) | {"messages": [*history, answer]} | tools for answer in answers]


def whole_conversations(store: Store, selection: Selection) -> tuple[list[int], int]:
    """The `seq` of each chat that no later one repeats in full, and how many exchanges are not usable chats."""
    children: dict[str, list[_Hashes]] = defaultdict(list)
    chosen = []
    unusable = 0
    for seq, record in store.numbered(selection, bodies=True, newest_first=True, upto=store.last_seq()):
        if not record.is_generation or (record.replay_of and not selection.run):
            continue
        if record.source == "journal":  # a later turn goes on from the answer that this one repeats
            children[record.recording] += children.pop(record.id, ())
            continue
        own = _Hashes.of(record)
        if not any(child.repeats(own) for child in children.pop(record.id, ())):
            if not chat_lines(record):
                unusable += 1
                continue
            chosen.append(seq)
        if record.parent:
            children[record.parent].append(own)
    return chosen[::-1], unusable


class _Hashes(NamedTuple):
    """Of a chat's messages."""

    system: list[bytes]
    others: list[bytes]

    @classmethod
    def of(cls, record: Record) -> "_Hashes":
        messages = record.translated["messages"] if is_linkable(record) else []
        hashes = cls([], [])
        for message, digest in zip(messages, Conversation.read(messages).digests, strict=True):
            (hashes.system if message["role"] in ("system", "developer") else hashes.others).append(digest)
        return hashes

    def repeats(self, earlier: "_Hashes") -> bool:
        """A system prompt may change on every turn. But with another one, a first question is another chat."""
        is_same_chat = len(earlier.others) > 1 or self.system[: len(earlier.system)] == earlier.system
        return is_same_chat and self.others[: len(earlier.others)] == earlier.others


def _turn(choice: Delta) -> Object:
    refusal = {"refusal": choice.refusal} if choice.refusal else None
    return assistant_message(replace(choice, in_delta=refusal))


def _origin(record: Record) -> Object:
    return {"id": record.id, "session": record.session, "run": record.run}


def _as_templates_read(message: Object, restored: str) -> Object:
    """Templates raise on null text and on lists of text, and they encode arguments themselves."""
    content = message.get("content") or ""
    if isinstance(content, list) and all(isinstance(part.get("text"), str) for part in content):
        content = "\n".join(part["text"] for part in content)
    plain = {name: value for name, value in message.items() if value not in (None, []) and name != "reasoning"}
    plain["content"] = content
    if thought := thought_in(message) or restored:
        plain["reasoning_content"] = thought
    if calls := message.get("tool_calls"):
        plain["tool_calls"] = list(map(_with_parsed_arguments, calls))
    return plain


def _with_parsed_arguments(call: Object) -> Object:
    function = call.get("function")
    if not isinstance(function, dict) or not isinstance(text := function.get("arguments"), str):
        return call
    arguments = arguments_value(text or "{}")
    return call | {
        "function": function | {"arguments": arguments if isinstance(arguments, dict) else {"INVALID_JSON": text}}
    }


def token_lines(record: Record) -> list[Object]:
    """One line for each choice of each attempt for which the server gave token ids."""
    if not record.is_generation:
        return []
    lines = []
    for number, attempt in enumerate(record.every_attempt()):
        for index, tokens in _tokens_by_choice(attempt).items():
            if tokens["completion_ids"]:
                is_used = not (attempt.error or attempt.defect)
                lines.append(_origin(record) | {"attempt": number, "choice": index, "accepted": is_used} | tokens)
    return lines


def _tokens_by_choice(attempt: RecordedAttempt) -> dict[int, Object]:
    """vLLM names the ids. llama-server has only the completion's, beside their log-probabilities."""
    choices: dict[int, Object] = {}
    prompt_ids: Any = None
    for event in listed(events_of_answer(attempt.raw) if attempt.raw else [], dict):
        prompt_ids = event.get("prompt_token_ids") or prompt_ids
        for choice in listed(event.get("choices"), dict):
            index = choice["index"] if type(choice.get("index")) is int else 0
            own = choices.setdefault(
                index, {"prompt_ids": None, "completion_ids": [], "logprobs": [], "finish_reason": None}
            )
            scores = choice["logprobs"] if isinstance(choice.get("logprobs"), dict) else {}
            entries = listed(scores.get("content"), dict)
            own["prompt_ids"] = choice.get("prompt_token_ids") or own["prompt_ids"] or prompt_ids
            own["completion_ids"] += listed(choice.get("token_ids")) or [one["id"] for one in entries if "id" in one]
            own["logprobs"] += [one.get("logprob") for one in entries] or listed(scores.get("token_logprobs"))
            own["finish_reason"] = choice.get("finish_reason") or own["finish_reason"]
    for own in choices.values():
        if len(own["logprobs"]) != len(own["completion_ids"]):  # they could not be matched to their tokens
            own["logprobs"] = None
    return choices
