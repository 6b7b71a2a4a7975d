from tests.support.offline import outgoing, plan_of


def test_rules_add_up_in_order():
    rules = [
        {"defaults": {"max_tokens": 1, "options": {"a": 1}}, "stop": "a", "repairs": {"cut_stop": False}, "trim": True},
        {"match": {"model": "M*"}, "defaults": {"max_tokens": 2, "options": {"b": 2}}, "stop": ["b"]},
        {"match": {"model": "other"}, "trim": False},
        {"repairs": {"lift_reasoning": False}},
    ]
    plan = plan_of(rules, stop="c")
    assert plan.rules == (0, 1, 3)
    assert [plan.request.params[name] for name in ("max_tokens", "options", "stop")] == [
        2,
        {"a": 1, "b": 2},
        list("cab"),
    ]
    assert plan.settings.trim and not plan.settings.repairs.cut_stop and not plan.settings.repairs.lift_reasoning


def test_a_match_needs_all_its_conditions():
    rules = [{"match": {"path": "*/chat/*", "header": {"X-Team": "red*"}}, "trim": True}]
    assert plan_of(rules, {"x-team": "RED-1"}).rules == (0,)
    assert plan_of(rules, {"x-team": "blue"}).rules == plan_of(rules).rules == ()
    assert plan_of(rules, {"x-team": "red"}, prompt="a").rules == ()


def test_rules_see_through_other_spellings():
    rules = [{"defaults": {"max_tokens": 5}, "force": {"repeat_penalty": 1.2}, "drop": "typ_p"}]
    body = outgoing("llamacpp", rules=rules, max_completion_tokens=9, repetition_penalty=2, typical_p=0.5).body
    assert (body["max_tokens"], body["repeat_penalty"], body.get("typical_p")) == (9, 1.2, None)


def test_a_dropped_parameter_is_not_injected_again():
    assert not outgoing("vllm", rules=[{"drop": ["seed", "top_p"]}], seed=1).body.keys() & {"seed", "top_p"}
