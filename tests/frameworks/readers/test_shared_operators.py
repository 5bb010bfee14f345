"""An operator that several frameworks have gives the same plan from each."""

import pytest

import convplan

torch = pytest.importorskip("torch")
keras = pytest.importorskip("keras")
onnx = pytest.importorskip("onnx")

SHAPE = (2, 3, 4, 5)


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def plans(in_torch, in_keras, in_onnx, tmp_path):
    x = keras.Input(batch_shape=SHAPE)
    text = '<ir_version: 10, opset_import: ["" : 21]> net (float[2,3,4,5] x) => (float[?,?,?,?] y) '
    onnx.save(onnx.parser.parse_model(text + in_onnx), tmp_path / "net.onnx")
    return [
        convplan.plan(Calls(in_torch), input=SHAPE),
        convplan.plan(keras.Model(x, in_keras(x))),
        convplan.plan(tmp_path / "net.onnx"),
    ]


@pytest.mark.parametrize("alpha", [1.0, 2.0])
def test_celu(alpha, tmp_path):
    found = plans(
        lambda x: torch.celu(x, alpha),
        lambda x: keras.ops.celu(x, alpha),
        f"{{ y = Celu <alpha = {alpha}> (x) }}",
        tmp_path,
    )
    assert len({plan.totals.flops for plan in found}) == 1


def test_a_pad_on_four_axes(tmp_path):
    found = plans(
        lambda x: torch.nn.functional.pad(x, [1] * 8),
        lambda x: keras.ops.pad(x, [(1, 1)] * 4),
        "<int64[8] pads = {1, 1, 1, 1, 1, 1, 1, 1}> { y = Pad (x, pads) }",
        tmp_path,
    )
    assert [list(plan.outputs.values()) for plan in found] == [[(4, 5, 6, 7)]] * 3
