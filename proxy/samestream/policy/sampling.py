"""Chooses the sampling values that a client left unset. The dialect adds neutral values, which vary by server."""

import secrets

from samestream.core.jsonio import Object
from samestream.core.request import Sampling


def asks_for_sampling(params: Object) -> bool:
    if "temperature" in params:
        return bool(params["temperature"] > 0)
    return bool(params.get("n", 1) > 1 or params.get("top_p", 1) < 1 or params.get("do_sample") is True)


def assumed_values(params: Object, sampling: Sampling, makers: Object, seed: int) -> Object:
    """`makers` holds the vendor's recommended values, for models that loop under greedy decoding."""
    if sampling == "untouched":
        return {}
    values: Object = {}
    if "temperature" not in params:
        samples = sampling == "varied" or asks_for_sampling(params)
        values = {"temperature": 1 if samples else 0} | makers
    values["seed"] = seed
    return {name: value for name, value in values.items() if name not in params}


def random_seed() -> int:
    """A seed below 2**31, which every server takes."""
    return secrets.randbelow(2**31 - 1) + 1
