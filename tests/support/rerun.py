from samestream.config.load import load_setup
from samestream.config.schema import Rule
from samestream.core.choices import answer_hash, stored_choices
from samestream.policy.plan import Policy
from samestream.stream.rerun import Rerun


def assert_renormalizes(record, rules=()):
    """The record's raw answers give its outcome again under the same rules."""
    setup = load_setup({})
    setup = setup._replace(
        config=setup.config.model_copy(update={"rules": list(map(Rule.model_validate, rules or ()))})
    )

    def seen(one):
        usage = one.outcome == "ok" and one.response.get("usage")
        return one.outcome, one.error, answer_hash(stored_choices(one)), usage, one.repairs, one.flags

    again = Rerun(record, setup, Policy(setup), record.translated).outcome()
    assert seen(again) == seen(record), (seen(again), seen(record))
