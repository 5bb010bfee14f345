"""Places in a text, and edits to it."""

from convplan.lines import Lines


def test_columns_count_characters_after_any_line_end():
    lines = Lines("a\r\n🙂猫x\ry\n")
    assert lines.position(5) == (2, 3)
    assert [lines.line(number) for number in (1, 2, 3, 4)] == ["a", "🙂猫x", "y", ""]


def test_edits_refer_to_the_text_before_any_of_them():
    lines = Lines("one\r\ntwo\n")
    edits = [lines.edit("f", 5, 8, "2"), lines.edit("f", 0, 0, "zero\r\n")]
    assert lines.edited(edits) == "zero\r\none\r\n2\n"
