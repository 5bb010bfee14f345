"""The arena, against the runtime itself."""

import random

import pytest

import convplan as cp
from tests.frameworks.tflite_models import (
    OPERATORS,
    File,
    arena_bytes,
    classifier,
    runs,
    single,
    starts,
)

TARGET = "tflite-micro"


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("case", sorted(OPERATORS.keys() - {"SHAPE"}))
def test_each_kernel(case, dtype, tmp_path):
    path = single(case, dtype).save(tmp_path / "one.tflite")
    checked = cp.check(path, target=TARGET)
    if not checked.ok:
        assert [found.rule for found in checked.diagnostics] == ["no-kernel"]
        assert not runs(path)
        return
    totals = checked.plan.totals
    assert totals.flash_bytes == path.stat().st_size
    if case.startswith("BATCH_MATMUL"):
        assert totals.ram_bytes >= arena_bytes(path)
    else:
        assert totals.ram_bytes == arena_bytes(path)
    assert starts(path, max(totals.ram_bytes, checked.plan.footprint.starting_ram))


@pytest.mark.parametrize("seed", range(30))
def test_the_planner_leaves_the_same_gaps(seed, tmp_path):
    draw, file = random.Random(seed), File("int8")
    widths = {file.input(1, 64): 64}
    for _ in range(25):
        a, b = draw.choices(list(widths)[-6:], k=2)
        if draw.random() < 0.3:
            width = widths[a] + widths[b]
            y = file.add("CONCATENATION", [a, b], (1, width), "Concatenation", axis=1)
        else:
            width = draw.choice([64, 64, 200, 333, 700])
            inputs = [a, *file.weights(width, widths[a], per_channel=seed % 2)]
            y = file.add("FULLY_CONNECTED", inputs, (1, width), "FullyConnected")
        widths[y] = width
    path = file.save(tmp_path / "net.tflite")
    found = cp.plan(path, target=TARGET).footprint
    assert found.ram == arena_bytes(path)
    assert starts(path, max(found.ram, found.starting_ram))


def test_a_file_and_its_spec_agree(tmp_path):
    path = classifier().save(tmp_path / "net.tflite")
    ram = cp.plan(cp.import_model(path), target=TARGET).totals.ram_bytes
    assert arena_bytes(path) <= ram <= arena_bytes(path) + 64


def test_a_limit_covers_what_the_runtime_needs_to_start(tmp_path):
    file = File("int8")
    x = file.input(1, 8)
    for _ in range(10):
        inputs = [x, *file.weights(8, 8, per_channel=False)]
        x = file.add("FULLY_CONNECTED", inputs, (1, 8), "FullyConnected")
    path = file.save(tmp_path / "net.tflite")
    kept = arena_bytes(path)
    assert not starts(path, kept)
    checked = cp.check(path, target=TARGET, limits={"ram": kept})
    assert [found.rule for found in checked.diagnostics] == ["over-limit", "device-note"]


def test_an_operator_that_the_runtime_lacks(tmp_path):
    file = File("int8")
    file.add("TILE", [file.input(1, 4), file.integers([1, 2])], (1, 8))
    path = file.save(tmp_path / "net.tflite")
    assert not starts(path, 100_000)
    (found,) = cp.check(path, target=TARGET).diagnostics
    assert found.rule == "no-kernel"
    assert found.message.startswith("tile1 needs TILE")
