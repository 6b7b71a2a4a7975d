"""A call's arguments as Messages needs them. Its `input` has to be an object, whatever the model wrote."""

from samestream.core import jsonio
from samestream.core.jsonio import Object
from samestream.repairs.json.mender import JsonMender

INVALID = "INVALID_JSON"  # the key that Anthropic's documentation suggests for this


def whole_input(arguments: str) -> Object:
    value = jsonio.arguments_value(arguments)
    return value if type(value) is dict else {INVALID: arguments}


class StreamedInput:
    """Passes arguments on for as long as they can become an object.

    Anthropic's SDK fails on malformed JSON, and reads unfinished JSON as a smaller object, on which a tool might run.
    So faulty arguments are ended as a valid object in which every earlier key comes again, as null.
    """

    def __init__(self) -> None:
        self._reader = JsonMender(mends=False)
        self._ending = ""  # from the last brace on; it is held in case more text follows

    def feed(self, text: str) -> str:
        valid = self._reader.feed(text)
        if self._ending:
            self._ending += valid
        elif self._reader.has_closed:
            valid, brace, rest = valid.rpartition("}")
            self._ending = brace + rest
            return valid
        return "" if self._ending else valid

    def end(self, arguments: str, cut_short: bool) -> str:
        """`arguments` is all that the model wrote. A call that the token limit has cut stays unfinished."""
        reader = self._reader
        if reader.complete:
            return self._ending
        if cut_short:
            return ""
        closing = reader.closing_of_member()
        members = [f"{key}:null" for key in reader.keys]
        members.append(f'"{INVALID}":{jsonio.dumps(arguments).decode()}')
        if closing is None and not self._ending:
            return "{" + ",".join(members) + "}"
        return (closing or "") + ("," if reader.keys else "") + ",".join(members) + "}"
