"""Chooses the sampling values that a client left unset. The dialect adds neutral values, which vary by server."""

import secrets

from samestream.core.jsonio import Object
from samestream.core.request import Sampling


def assumed_values(params: Object, sampling: Sampling, makers: Object, seed: int) -> Object:
    """`makers` holds the vendor's recommended values, for models that loop under greedy decoding."""
    if sampling == "untouched":
        return {}
    values: Object = {}
    if "temperature" not in params:
        wants_variety = params.get("n", 1) > 1 or params.get("top_p", 1) < 1 or params.get("do_sample") is True
        values = {"temperature": 1 if wants_variety or sampling == "varied" else 0} | makers
    # Below 2**31, which every server takes.
    values["seed"] = secrets.randbelow(2**31 - 1) + 1 if sampling == "varied" else seed
    return {name: value for name, value in values.items() if name not in params}
