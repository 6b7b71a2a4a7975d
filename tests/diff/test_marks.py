from hypothesis import given
from hypothesis import strategies as st

from samestream.diff.marks import changed_spans, marked_pieces

texts = st.lists(st.sampled_from(["word", "other", " ", "\n", "北", "京", "."]), max_size=30).map("".join)


def pieces(a, b):
    return [marked_pieces(text, spans, 0, len(text)) for text, spans in zip((a, b), changed_spans(a, b), strict=True)]


@given(texts, texts)
def test_no_text_is_lost_and_the_unmarked_text_is_shared(a, b):
    sides = pieces(a, b)
    assert ["".join(text for text, _ in side) for side in sides] == [a, b]
    assert len({"".join(text for text, differs in side if not differs) for side in sides}) == 1


def test_long_texts_are_compared_by_lines():
    lines = [f"Line number {number}.\n" for number in range(2000)]
    changed = ["First.\n", *lines[1:-1], "Last!"]
    marked = [text for text, differs in pieces("".join(lines), "".join(changed))[1] if differs]
    assert marked == ["First.\n", "Last!"]
