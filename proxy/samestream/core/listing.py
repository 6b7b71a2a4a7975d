"""What a server's model list says about one model."""

from collections.abc import Callable, Iterable, Mapping

from samestream.core.jsonio import Object, listed


def entry_for(entries: Mapping[str, Object], name: str, has_adapters: bool) -> Object | None:
    """A list has only the first part of SGLang's `BASE:ADAPTER`, and of Hugging Face's `org/name:provider`."""
    if name in entries:
        return entries[name]
    base, _, suffix = name.rpartition(":")
    entry = entries.get(base)
    if entry and "providers" in entry:
        named = [one for one in listed(entry["providers"], dict) if one.get("provider") == suffix]
        return entry | {"providers": named or entry["providers"]}  # a suffix such as `fastest` may choose any
    return entry if has_adapters else None


def context_of(entry: Object, choose: Callable[[Iterable[int]], int] = min) -> int | None:
    """The context size in tokens, as vLLM, SGLang, Xinference or llama-server list it. `choose` is among providers."""
    meta = entry.get("meta")
    sizes = [entry.get("max_model_len"), entry.get("context_length"), meta.get("n_ctx") if type(meta) is dict else None]
    if offered := [size for provider in listed(entry.get("providers"), dict) if (size := context_of(provider))]:
        sizes.append(choose(offered))
    return next((size for size in sizes if type(size) is int and size > 0), None)
