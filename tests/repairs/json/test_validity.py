import pytest

from samestream.repairs.json.validity import can_check, mismatch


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


@pytest.mark.parametrize("name", ["baseRef", "$dynamicRef", "$ref", "pattern"])
def test_a_propertys_name_is_no_keyword(name):
    schema = {"properties": {name: {"type": "string"}}, "required": [name]}
    assert can_check(schema) and mismatch({}, schema)


def test_a_reference_that_cannot_be_followed_is_skipped():
    assert not can_check({"$dynamicAnchor": "a", "items": {"$dynamicRef": "#a"}})


@pytest.mark.parametrize("optional", [{"type": ["string", "null"]}, {"type": "string", "nullable": True}])
def test_an_optional_enum_takes_null(optional):
    schema = {"properties": {"unit": optional | {"enum": ["F", "C"]}, "other": {"type": "string", "enum": ["F"]}}}
    assert mismatch({"unit": None}, schema) is None
    assert mismatch({"unit": "K"}, schema) and mismatch({"other": None}, schema)


@pytest.mark.parametrize("own", [{"$ref": "#/$defs/n"}, {"allOf": [{"$ref": "#/$defs/n"}]}, {"const": 1}])
def test_any_nullable_schema_takes_null(own):
    schema = {"$defs": {"n": {"type": "integer"}}, "properties": {"a": own | {"nullable": True}, "b": own}}
    assert mismatch({"a": None}, schema) is mismatch({"a": 1}, schema) is None
    assert mismatch({"a": "x"}, schema) and mismatch({"b": None}, schema)


def test_the_patterns_of_a_request_share_their_memory():
    large = {"pattern": r"^[\p{L} ]{1,20}$|^x1$"}
    assert not can_check(large, patterns=200) and mismatch("1", large)
    assert mismatch("a", {"pattern": r"^\d{4}$"}, patterns=200)
