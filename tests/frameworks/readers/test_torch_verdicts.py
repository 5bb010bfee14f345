"""A PyTorch model is ok only where PyTorch runs it, and is read whole where it can be."""

import pytest

import convplan

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class Of(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, *inputs):
        return self.function(self.layer, *inputs) if self.layer else self.function(*inputs)


def writes_at(*index):
    def write(x):
        x = x.clone()
        x[index] = 0
        return x

    return write


def changes_attention_weights(attention, x):
    weights = attention(x, x, x)[1].clone()
    weights *= 2
    return weights.relu_()


def runs(model, shape):
    try:
        model(torch.ones(shape))
    except (RuntimeError, IndexError, TypeError, ValueError):
        return False
    return True


@pytest.mark.parametrize("length", [4, 2**22], ids=["small", "large"])
@pytest.mark.parametrize(
    "function",
    [
        writes_at(slice(None), [0, 5]),
        writes_at(slice(None), [0, -3]),
        writes_at([-3]),
        lambda x: x.index_fill(1, torch.tensor([3]), 0),
        lambda x: x.index_fill(-2, torch.tensor([2]), 0),
        lambda x: x.scatter(0, torch.tensor([[[2]]]), 0),
    ],
)
def test_indices_in_a_write(function, length):
    model = Of(function)
    assert convplan.check(model, input=f"2x3x{length}").ok == runs(model, (2, 3, 4))


@pytest.mark.parametrize("size", [2, (2,), (2, 2), (2, 2, 2)])
@pytest.mark.parametrize(
    "function",
    [
        F.unfold,
        F.max_pool2d,
        F.avg_pool2d,
        F.adaptive_avg_pool2d,
        F.adaptive_max_pool2d,
        F.interpolate,
        lambda x, size: F.unfold(x, 2, stride=size),
        lambda x, size: F.fold(x.flatten(2), 5, size),
        lambda x, size: F.conv2d(x, torch.ones(1, 4, 1, 1), stride=size),
    ],
)
def test_the_length_of_a_size(function, size):
    model = Of(lambda x: function(x, size))
    assert convplan.check(model, input="2x4x4x4").ok == runs(model, (2, 4, 4, 4))


def test_an_import_refuses_the_sizes_at_which_a_view_fails():
    def resized(x):
        x = x[..., -(x.size(-1) // 4) :].mT / 2
        return x.view(-1, x.size(-1))

    model = Of(resized)
    spec = convplan.from_torch(model, input="2x6x4")
    for length in (2, 4, 5, 8):
        assert convplan.check(spec, input=f"2x6x{length}").ok == runs(model, (2, 6, length))


def test_attention_weights_that_are_changed_in_place():
    model = Of(changes_attention_weights, nn.MultiheadAttention(4, 1, batch_first=True))
    assert list(convplan.plan(model, input="2x3x4").outputs.values()) == [(2, 3, 3)]


def test_our_own_error_is_not_blamed_on_the_model(monkeypatch):
    def careful(x):
        try:
            return x.relu()
        except Exception:
            return x

    monkeypatch.setattr("convplan.readers.torch.translate.Translation._layout", None)
    with pytest.raises(convplan.CallError, match="a fault in convplan, not in the model"):
        convplan.check(Of(careful), input="2x3")


@pytest.mark.parametrize(
    "draw",
    [
        torch.randn_like,
        lambda x: 0.1 * torch.rand(x.shape),
        lambda x: x.new_empty(x.shape).normal_(),
        lambda x: torch.distributions.Normal(0.0, 1.0).sample(x.shape),
    ],
)
def test_noise_is_an_activation_and_no_weight(draw):
    model = Of(lambda linear, x: linear(x) + draw(x), nn.Linear(16, 16))
    plan = convplan.plan(model, input="32x16")
    assert (plan.totals.buffers, plan.totals.weight_bytes) == (0, 4 * 16 * 17)
    assert [x.activation_bytes for x in plan.layers if x.type == "constant"] == [4 * 32 * 16]


def test_a_mask_that_is_given_by_its_shape_is_all_ones():
    class Masked(nn.Linear):
        def forward(self, x, mask):
            assert mask.bool().all()
            return super().forward(x)

    checked = convplan.check(Masked(4, 5), input={"x": "2x4", "mask": "2x4"})
    assert checked.plan.totals.macs == 2 * 4 * 5
    assert checked.verdict == "ok (the model, at x=2×4 and mask=2×4; with mask all ones)"


def test_a_reading_that_ends_in_a_library_is_a_warning():
    torchvision = pytest.importorskip("torchvision")
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    checked = convplan.check(model, input="1x3x320x320")
    assert "partly-read" in [found.rule for found in checked.diagnostics]
    assert checked.verdict.endswith("left out the rest of forward)")


def test_a_given_state_shows_which_axis_is_the_batch():
    model = Of(lambda gru, x, state: gru(x, state), nn.GRU(8, 16))
    assert not convplan.check(model, input={"x": "35x64x8", "h": "1x64x16"}).diagnostics
