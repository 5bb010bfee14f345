import pytest

from tests.helpers import error


@pytest.mark.parametrize(
    ("shape", "layouts"),
    [
        ([28, 28, 192], ["HWC"]),
        ([28, 28], ["HW"]),
        ([512, 4, 4], ["CHW"]),
        ([3, 480, 640], ["CHW"]),
        ([64, 3, 32, 32], ["NCHW"]),
        ([32, 32, 32], ["HWC", "CHW", "DHW"]),
        ([100, 8], ["HW", "LC", "CL", "NC"]),
        ([16, 112, 112, 3], ["NHWC", "DHWC"]),
        ([10], ["C", "L"]),
    ],
)
def test_a_spec_needs_its_layout_and_is_told_each_sensible_one(shape, layouts):
    found = error({"input": {"shape": shape}, "layers": [{"type": "relu"}]})
    assert (found.rule, found.help.split('"')[1::2]) == ("missing-layout", layouts)
