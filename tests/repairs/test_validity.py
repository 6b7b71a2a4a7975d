import pytest

from samestream.repairs.validity import can_check, mismatch


def test_the_reason_names_the_place():
    schema = {"properties": {"days": {"items": {"maximum": 7}}, "mail": {"format": "email"}}}
    assert mismatch({"days": [1, 90]}, schema).startswith("at `days.1`, 90 is greater")
    assert mismatch({"mail": "none"}, schema) is None


async def test_no_reference_is_fetched_or_read(backend, tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "string"}')
    for reference in (f"{backend.url}/schema.json", (tmp_path / "schema.json").as_uri()):
        assert not can_check({"$ref": reference}) and not can_check({"$schema": reference})
    assert backend.connections == 0


DOUBLING = {f"d{at}": {"allOf": [{"$ref": f"#/$defs/d{at + 1}"}] * 2} for at in range(60)} | {"d60": {}}


@pytest.mark.parametrize(
    "schema",
    [
        {"$defs": DOUBLING, "$ref": "#/$defs/d0"},
        {"$ref": "#"},
        {"enum": list(range(100_000))},
        {"pattern": "((a{100}){100}){100}"},
        {"type": "thing"},
    ],
    ids=["doubling", "endless", "huge", "huge pattern", "malformed"],
)
def test_a_schema_that_would_take_long_is_skipped(schema):
    assert not can_check(schema) and mismatch("text", schema) is None


def test_slow_checks_of_one_value_are_skipped():
    deep = []
    for _ in range(60):
        deep = [deep]
    assert mismatch(deep, {"allOf": [{"items": {"$ref": "#"}}] * 2}) is None
    assert mismatch("a" * 60 + "!", {"pattern": r"^(?=a)(a|aa)+\1$"}) is None
