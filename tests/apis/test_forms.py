import pytest
from hypothesis import given
from hypothesis import strategies as st

from samestream.apis.forms import model_field
from samestream.core.errors import ApiError

KIND = "multipart/form-data; boundary=edge"
MISLEADING = st.sampled_from([b"\r\n", b"\r\n\r\n", b"--edg", b"\r\n--edg_", b'name="model"', b"\xff", b"a"])
VALUES = st.lists(MISLEADING, max_size=8).map(b"".join)


def form(*parts, before=b""):
    heading = b'--edge\r\nContent-Disposition: form-data; name="%b"\r\nContent-Type: text/plain\r\n\r\n'
    return before + b"".join(heading % name + value + b"\r\n" for name, value in parts) + b"--edge--\r\n"


@given(st.lists(VALUES, max_size=3), VALUES, st.lists(VALUES, max_size=2), st.sampled_from([b"", b"\r\n", b"Hi\r\n"]))
def test_the_model_is_found_among_files_that_look_like_it(earlier, model, later, preamble):
    parts = [*((b"file", one) for one in earlier), (b"model", model), *((b"model_2", one) for one in later)]
    body = form(*parts, before=preamble)
    assert body[model_field(body, KIND, 1024)] == model


@pytest.mark.parametrize(
    ("body", "kind"),
    [(form((b"file", b"m")), KIND), (form((b"model", b"m")), "multipart/form-data"), (b"--edge\r\n\0", KIND)],
)
def test_a_form_without_a_readable_model(body, kind):
    assert model_field(body, kind, 1024) is None


def test_two_models_are_refused():
    with pytest.raises(ApiError, match="more than one"):
        model_field(form((b"model", b"a"), (b"model", b"b")), KIND, 1024)


@pytest.mark.parametrize("header", [b"Bad Name: x", b"X: " + b"x" * 9000, b"\r\n".join([b"X: x"] * 200)], ids=len)
def test_a_model_does_not_count_before_a_part_that_cannot_be_read(header):
    body = form((b"model", b"m"), (b"file", b""), (b"model", b"other")).replace(b'"file"', b'"file"\r\n' + header)
    assert model_field(body, KIND, 1024) is None


def test_a_model_does_not_count_in_a_form_that_is_cut_off():
    body = form((b"model", b"m"), (b"model", b"other")).removesuffix(b"\r\n--edge--\r\n")
    assert model_field(body, KIND, 1024) is None


@pytest.mark.parametrize(
    "name", [b"name=model", b"name*=utf-8''mod%65l", b'filename="%b"; NAME="model"' % (b"x" * 5000)], ids=len
)
def test_other_ways_to_write_the_name(name):
    body = form((b"model", b"m")).replace(b'name="model"', name)
    assert body[model_field(body, KIND, 1024)] == b"m"
