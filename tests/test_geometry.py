"""Windows against a direct count of what they cover."""

from itertools import product

import pytest

import convplan
from convplan.geometry import Window, layout_for
from convplan.planner.expand import expand
from convplan.planner.expansion import Request
from convplan.spec.model import Spec
from tests.helpers import chain, error


@pytest.mark.parametrize(
    ("word", "pads"),
    [("valid", (0, 0)), ("half", (3, 3)), ("causal", (6, 0)), ("full", (6, 6)), ("same", (2, 3))],
)
def test_padding_words(word, pads):
    assert Window(3, 2, 3, word).pads(10) == pads


def test_unread_rows():
    for n, kernel, stride, before, after in product(
        range(4, 12), *[range(1, 5)] * 2, *[range(3)] * 2
    ):
        last_start = range(-before, n + after - kernel + 1, stride)[-1]
        unread = len(range(last_start + kernel, n))
        assert Window(kernel, stride, 1, (before, after)).unread(n) == unread


@pytest.mark.parametrize(
    ("window", "trims"),
    [
        (Window(3, 2, 1, "causal"), (0, 2)),
        (Window(3, 2, 1, (1, 0)), (1, 0)),
        (Window(5, 2, 1, "same"), (1, 2)),
    ],
)
def test_what_a_transposed_window_trims(window, trims):
    assert window.trims() == trims


@pytest.mark.parametrize(
    ("axes", "first", "letters", "layout"),
    [(1, True, "", "C"), (3, True, "", "CHW"), (2, False, "T", "TC"), (4, False, "T", "DHWC")],
)
def test_usual_layouts(axes, first, letters, layout):
    assert layout_for(axes, first, letters) == layout


def test_a_transposed_window_that_is_narrower_than_its_stride_grows_at_the_end():
    assert Window(1, 4, 1, "same").trims() == (0, -3)
    assert Window(8, 2, 1, "same").trims() == (3, 3)


@pytest.mark.parametrize(
    ("layer", "shape", "layout"),
    [
        ("permute:HWC", (2, 4, 5, 3), "NHWC"),
        ("permute:WHC", (2, 5, 4, 3), "NWHC"),
        ("permute:TLC", (2, 4, 5, 3), "NTLC"),
        ("permute:CTL", (2, 3, 4, 5), "NCTL"),
        ("permute:order=0x2x3x1", (2, 4, 5, 3), "NHWC"),
        ("permute:order=2x3x1", (2, 4, 5, 3), "NHWC"),
        ("permute:order=0x2x1", (2, 3, 5, 4), "NCWH"),
        ("clip:min=1,max=1", (2, 3, 4, 5), "NCHW"),
    ],
)
def test_rearranging(layer, shape, layout):
    assert convplan.calc("2x3x4x5:NCHW", layer).layers[0].output == (shape, layout)


@pytest.mark.parametrize(("n", "margins"), [(4, (0, 0)), (9, (2, 3)), (10, (3, 3))])
def test_a_crop_is_centred_with_its_extra_row_at_the_end(n, margins):
    (crop,) = convplan.calc(f"{n}:L", "crop:4").layers
    assert crop.settings.margins(crop.input_shapes[0], crop.output) == [margins]


@pytest.mark.parametrize(
    ("words", "sizes"),
    [
        ("8:L crop:4", (4, 6, 8)),
        ("8:L max_pool:3", (3, 6, 9)),
        ("8:L conv_transpose:1,k=2,s=3", tuple(range(1, 10))),
    ],
)
def test_exact_sizes(words, sizes):
    assert convplan.solve_input(chain(words), exact=True, range=(1, 9)).axes[0].sizes == sizes


@pytest.mark.parametrize(
    ("words", "phrase", "present"),
    [
        ("4:L conv:1,k=3,d=2", "with dilation", True),
        ("4:L conv:1,k=5", "with dilation", False),
        ("4:L upsample:2,align_corners=true", "align_corners", True),
    ],
)
def test_messages_say_only_what_applies(words, phrase, present):
    assert (phrase in error(chain(words)).message) == present


@pytest.mark.parametrize(
    ("words", "hinted"), [("8:L conv:1,k=3,p=1x2", True), ("8:L conv:1,k=3x3", False)]
)
def test_a_flat_pair_is_told_about_brackets(words, hinted):
    (found,) = expand(Request(Spec(chain(words)))).errors
    assert ("two brackets" in found.help) == hinted
