"""Places in a text, and edits to it."""

from convplan.diagnostics import Fix
from convplan.lines import Lines, compatible


def test_columns_count_characters_after_any_line_end():
    lines = Lines("a\r\n🙂猫x\ry\n")
    assert lines.position(5) == (2, 3)
    assert [lines.line(number) for number in (1, 2, 3, 4)] == ["a", "🙂猫x", "y", ""]


def test_edits_refer_to_the_text_before_any_of_them():
    lines = Lines("one\r\ntwo\n")
    edits = [lines.edit("f", 5, 8, "2"), lines.edit("f", 0, 0, "zero\r\n")]
    assert lines.edited(edits) == "zero\r\none\r\n2\n"


def test_of_two_fixes_that_touch_the_earlier_is_kept():
    lines = Lines("0123456789")
    spans = [("a", 2, 4), ("a", 4, 4), ("b", 2, 4), ("a", 0, 9), ("a", 6, 7)]
    fixes = [Fix("", True, (lines.edit(*span, "x"),)) for span in spans]
    assert compatible(fixes) == [0, 2, 4]
