"""A fix changes what it must in a spec's text, and nothing else."""

import pytest

from tests.helpers import error, findings, mended, shapes

INPUT = 'input = { shape = [4, 8, 8], layout = "CHW" }\n'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            'layers = [{type="conv",filters=2,kernel=1},{type="batch_norm"}] # 猫',
            'layers = [{type="conv",filters=2,kernel=1,bias=false},{type="batch_norm"}] # 猫',
        ),
        (
            'layers = [\n\t{ type = "dense", units = 2 } # head\n]',
            'layers = [\n\t{ type = "flatten" },\n\t{ type = "dense", units = 2 } # head\n]',
        ),
        (
            '[[layers]]\n  type = "dense" # head\n  units = 2\n',
            '[[layers]]\n  type = "flatten"\n\n[[layers]]\n  type = "dense" # head\n  units = 2\n',
        ),
        (
            '[[layers]]\ntype = "max_pool"\nkernel = 3 # k\n\n# end\n',
            '[[layers]]\ntype = "max_pool"\nkernel = 3 # k\nceil_mode = true\n\n# end\n',
        ),
        (
            '[[layers]]\ntype = "relu"\n[[layers]]\ntype = "relu" # again\n',
            '[[layers]]\ntype = "relu"\n # again\n',
        ),
        (
            'layers = [\n  { type = "relu" },\n  { type = "relu" },\n]',
            'layers = [\n  { type = "relu" },\n]',
        ),
        (
            'layers = [{ name = "🙂", type = "reshape", shape = [ 4, # C\n 7, "${8}" ] }]',
            'layers = [{ name = "🙂", type = "reshape", shape = [ 4, # C\n 8, "${8}" ] }]',
        ),
        (
            'vars = { k = 1, idle = 2 }\nlayers = [{ type = "max_pool", kernel = "${k}" }]',
            'vars = { k = 1 }\nlayers = [{ type = "max_pool", kernel = "${k}" }]',
        ),
        (
            'layers = [{ type = "max_pool", kernal = 2 }]',
            'layers = [{ type = "max_pool", kernel = 2 }]',
        ),
        ('layers = [{ type = "flaten" }]', 'layers = [{ type = "flatten" }]'),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_text_around_a_fix_stays(before, after, newline):
    before, after = ((INPUT + text).replace("\n", newline) for text in (before, after))
    assert mended(before) == after


def test_a_var_changes_in_place_of_its_expression():
    text = INPUT + (
        'vars = { w = 5 }\nlayers = [{ type = "flatten" }, '
        '{ type = "dense", units = 2, in_features = "${w * 64}" }]'
    )
    assert mended(text) == text.replace("w = 5", "w = 4")


def test_a_var_that_other_layers_follow_stays():
    text = INPUT + (
        'vars = { w = 5 }\nlayers = [{ type = "flatten" }, '
        '{ type = "dense", units = "${w}", in_features = "${w * 64}" }]'
    )
    assert all(edit.line == 1 for fix in error(text).fixes for edit in fix.edits)


def test_an_argument_changes_for_one_use_alone():
    text = INPUT + (
        'layers = [{ type = "unit" }, { type = "unit" }]\n[blocks.unit]\nvars = { c = 4 }\n'
        'layers = [{ type = "conv", filters = 6, kernel = 1, in_channels = "${c}" }]'
    )
    assert mended(text) == text.replace('"unit" }]', '"unit", c = 6 }]')


def test_a_fix_must_suit_every_use_of_its_block():
    text = INPUT + (
        'layers = [{ type = "flatten" }, { type = "unit" }, { type = "unit" }]\n[blocks.unit]\n'
        'layers = [{ type = "dense", units = 5, in_features = 256 }]'
    )
    assert all("in_features" not in fix.title for fix in error(text).fixes)


def test_a_bias_stays_where_one_use_of_its_block_needs_it():
    text = INPUT + (
        'layers = [{ type = "unit" }, { type = "batch_norm" }, { type = "unit" }]\n'
        '[blocks.unit]\nlayers = [{ type = "conv", filters = 4, kernel = 1 }]'
    )
    assert [(found.rule, found.fixes) for found in findings(text)] == [("cancelled-bias", ())]


def test_a_new_layer_does_not_shift_the_names_that_are_read():
    text = INPUT + (
        'layers = [{ type = "conv", filters = 6, kernel = 1 },\n'
        '{ type = "add", from = ["conv1", "input"] },\n'
        '{ type = "conv", filters = 7, kernel = 1 }, { type = "conv", filters = 8, kernel = 1 },\n'
        '{ type = "relu", from = "conv3" }]'
    )
    after = shapes(mended(text))
    assert (after["input_conv"], after["relu1"]) == ((6, 8, 8), (8, 8, 8))


def test_the_callers_input_is_not_written_into_the_file():
    text = INPUT + 'layers = [{ type = "max_pool", kernel = 8 }]'
    fixes = error(text, input=7).fixes
    assert fixes
    assert all(edit.line == 2 for fix in fixes for edit in fix.edits)


def test_a_block_passes_on_the_var_that_it_forgot():
    text = INPUT + (
        'layers = [{ type = "unit" }, { type = "unit", stride = 2 }]\n'
        "[blocks.unit]\nvars = { stride = 1 }\nlayers = [\n"
        '{ type = "conv", filters = 4, kernel = 3, padding = 1, stride = "${stride}" },\n'
        '{ type = "conv", filters = 4, from = "input", kernel = 1 },\n'
        '{ type = "add", from = ["conv1", "conv2"] }]'
    )
    assert mended(text) == text.replace("kernel = 1", 'kernel = 1, stride = "${stride}"')
