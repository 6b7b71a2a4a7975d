"""`developer` messages become system messages where the template would not render them all."""

from samestream.policy.fitting.draft import Draft


def rename_developer(draft: Draft) -> bool:
    if "developer" not in draft.roles:
        return False
    alone = draft.roles[0] == "developer" and not {"system", "developer"} & set(draft.roles[1:])
    shown = "developer" not in draft.dialect.roles and (draft.takes.developer if alone else draft.takes.more_developer)
    return not shown and draft.change_each("developer", lambda message: message | {"role": "system"})
