"""The memory of a training step: by arithmetic, and against layers measured on an H100."""

import json
import pickle
from pathlib import Path

import pytest

import convplan
from convplan.layers import KINDS
from convplan.layers.base import Layer
from convplan.training import peak
from convplan.training.batches import largest_batch

MIB = 2**20
WIDE = {
    "input": {"shape": [1024], "layout": "C"},
    "layers": [
        {"type": "dense", "name": "trunk", "units": 1024, "bias": False, "activation": "relu"},
        {"type": "dense", "name": "head", "units": 1024, "bias": False},
    ],
}
WEIGHTS = 2 * 4 * MIB
ROW = 4096  # the bytes of one sample's features


def test_the_step_is_followed_only_when_it_is_asked_for(monkeypatch):
    walks, walk = [], peak.through_layers
    monkeypatch.setattr(peak, "through_layers", lambda *given: walks.append(1) or walk(*given))
    plan = convplan.plan(WIDE)
    assert (plan.totals.params, walks) == (WEIGHTS // 4, [])
    assert plan.totals.training_bytes == plan.training.peak > 4 * WEIGHTS
    assert f"training_bytes={plan.training.peak}," in repr(plan.totals)
    assert (plan.layers[0].kept_bytes, walks) == (ROW, [1])


def test_a_plan_crosses_to_another_process_before_its_step_is_followed():
    plan = convplan.plan(WIDE, optimizer="sgd")
    assert pickle.loads(pickle.dumps(plan)).totals == plan.totals
    assert plan.totals != convplan.plan(WIDE, optimizer="adam").totals


def test_each_winner_of_a_search_has_its_own_step():
    spec = WIDE | {"vars": {"batch": 1}, "input": {"shape": ["${batch}", 1024], "layout": "NC"}}
    best = convplan.solve_fit(spec, {"batch": [4096, 8192]}, minimize="macs").best
    alone = [convplan.plan(spec, vars=one.vars).totals.training_bytes for one in best]
    assert [one.totals.training_bytes for one in best] == alone
    assert alone[0] < alone[1]


def test_every_kind_has_a_rule():
    assert not [name for name, kind in KINDS.items() if kind.backward is Layer.backward]


@pytest.mark.parametrize(
    ("optimizer", "copies"), [("adam", 5), ("AdamW", 5), ("momentum", 3), ("sgd", 2)]
)
def test_at_a_small_batch_the_peak_is_copies_of_the_weights(optimizer, copies):
    found = convplan.plan(WIDE, optimizer=optimizer).totals.training_bytes
    assert found == pytest.approx(copies * WEIGHTS, abs=4 * ROW)


def test_at_a_large_batch_the_peak_lies_in_the_backward_pass():
    # The input, the output and the relu's result, with the gradients on both sides of a layer.
    training = convplan.plan(WIDE, batch=8192, optimizer="sgd").training
    assert training.peak == pytest.approx(WEIGHTS + 5 * 8192 * ROW + WEIGHTS / 2, abs=ROW)
    assert (training.phase, training.kept_activations) == ("backward", 2 * 8192 * ROW)


def test_frozen_weights_have_no_gradient_and_no_state():
    plan = convplan.plan(WIDE | {"training": {"frozen": ["trunk"]}})
    assert plan.totals.training_bytes == pytest.approx(WEIGHTS + 4 * WEIGHTS / 2, abs=4 * ROW)
    assert [layer.trainable_params for layer in plan.layers] == [0, MIB]
    assert "Frozen" in str(plan)


def test_mixed_precision_halves_what_is_kept_but_not_the_weights():
    plan = convplan.plan(WIDE, batch=8192, amp=True)
    # Each layer keeps its input in 16 bits, and the second its weights too.
    assert sum(layer.kept_bytes for layer in plan.layers) == 2 * 8192 * ROW / 2 + 2 * MIB
    assert plan.training.weights == WEIGHTS
    assert convplan.plan(WIDE, dtype="bfloat16").training.weights == WEIGHTS / 2


SEQUENCE = 4 * 16 * 256 * 192
STEPS = 4 * 16 * 256 * 128
HEADS = {"type": "view", "shape": [16, 6, 256, 32]}
MEASURED = [
    ([{"type": "dropout", "rate": 0.1}], SEQUENCE / 4),
    ([{"type": "lstm", "units": 128}], SEQUENCE + STEPS + 10_486_016),
    ([{"type": "gru", "units": 128}], SEQUENCE + STEPS + 12_583_168),
    ([{"type": "rnn", "units": 128}], SEQUENCE + STEPS + 2_097_408),
    (
        [HEADS | {"name": "q"}, {"type": "dot_product_attention", "from": ["q", "q", "q"]}],
        2 * SEQUENCE + 4 * 16 * 6 * 256,
    ),
]


@pytest.mark.parametrize(("layers", "saved"), MEASURED)
def test_the_layers_in_which_cuda_differs_from_the_cpu(layers, saved):
    start = [
        {"type": "parameter", "name": "offset", "shape": [1]},
        {"type": "add", "from": ["input", "offset"]},
    ]
    spec = {"input": {"shape": [16, 256, 192], "layout": "NLC"}, "layers": [*start, *layers]}
    kept = sum(layer.kept_bytes for layer in convplan.plan(spec).layers)
    assert kept == pytest.approx(saved, rel=0.01)


def test_a_name_that_nothing_has_is_refused():
    (found,) = convplan.check(WIDE | {"training": {"frozen": ["trunc"]}}).diagnostics
    assert (found.rule, found.help) == ("unknown-name", 'did you mean "trunk"?')
    with pytest.raises(convplan.CallError, match="to freeze"):
        convplan.plan(WIDE, freeze=["tail"])


def test_each_way_that_the_help_gives_does_fit():
    options = {"batch": 64, "limits": {"training_memory": "1GiB"}}
    (found,) = convplan.check("zoo:resnet18", **options).diagnostics
    words = found.help.split()
    batch, sides = int(words[words.index("of") + 1]), words[-3].replace("×", "x")
    assert convplan.check("zoo:resnet18", **options | {"batch": batch})
    assert not convplan.check("zoo:resnet18", **options | {"batch": batch + 1})
    assert "--amp" in words
    assert convplan.check("zoo:resnet18", amp=True, **options)
    assert convplan.check("zoo:resnet18", input=f"3x{sides}", **options)


@pytest.mark.parametrize("start", [1, 2, 500, 10**6])
@pytest.mark.parametrize("room", [5, 1003, 5000, 10**7])
def test_the_search_finds_the_largest_batch(room, start):
    def needed(batch):
        return max(1000 + batch, 7 * batch)

    found = largest_batch(needed, room, start)
    assert needed(found + 1) > room
    assert found == 0 or needed(found) <= room


def test_solve_batch_leaves_room_and_says_how_much(convplan):
    found = json.loads(
        convplan(
            *["solve", "batch", "zoo:resnet18", "--gpu-memory", "6GiB", "--format", "json"]
        ).stdout
    )
    # On an H100, 272 samples trained while the allocator could reserve 6 GiB.
    assert 0.8 * 272 <= found["batch"] <= 272
    parts = ("training", "context", "workspace", "fragmentation")
    assert 0.99 * 6 * 2**30 < sum(found[f"{part}_bytes"] for part in parts) <= 6 * 2**30


def test_where_no_batch_fits(convplan):
    result = convplan(*["solve", "batch", "zoo:vgg16", "--gpu-memory", "2GiB"])
    assert (result.exit_code, result.stdout.split()[:2]) == (1, ["No", "batch"])


@pytest.mark.parametrize(
    "words",
    [
        "solve input zoo:resnet18 --batch 32",
        "solve fit zoo:tcn --batch 64 --vary filters=8..512:8 --maximize params --top 1",
        "new 3x256x256:CHW --classes 10 -o draft.toml",
    ],
)
def test_the_solvers_take_the_figure(convplan, words):
    assert convplan(*words.split(), "--limit", "training_memory=512MiB").exit_code == 0
    if Path("draft.toml").exists():
        totals = json.loads(convplan("report", "draft.toml", "--format", "json").stdout)["totals"]
        assert 256 * MIB < totals["training_bytes"] <= 512 * MIB
