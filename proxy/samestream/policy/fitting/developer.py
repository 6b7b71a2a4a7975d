"""`developer` messages become system messages where the template would not render them all."""

from samestream.core.jsonio import Object
from samestream.policy.fitting.draft import Draft


def _as_system(message: Object) -> Object:
    return message | {"role": "system"}


def rename_developer(draft: Draft) -> bool:
    if "developer" not in draft.roles:
        return False
    alone = draft.roles[0] == "developer" and not {"system", "developer"} & set(draft.roles[1:])
    shown = "developer" not in draft.dialect.roles and (draft.takes.developer if alone else draft.takes.more_developer)
    return not shown and draft.change_each("developer", _as_system)
