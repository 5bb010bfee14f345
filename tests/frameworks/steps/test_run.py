"""What following a script leaves behind, where it ends, and the memory of its step."""

import json
from pathlib import Path

import pytest

from tests.frameworks.steps.scripts import START

pytest.importorskip("torch")
MIB = 2**20


@pytest.fixture
def run(convplan):
    def on(script, *words):
        Path("train.py").write_text(START + script, encoding="utf-8")
        return convplan(*(words or ["check"]), "train.py")

    return on


@pytest.mark.parametrize("options", [[], ["--unguarded"]])
def test_no_made_up_value_reaches_a_file_or_the_terminal(run, options):
    script = """
import logging
logging.basicConfig(filename="new.log", level=logging.INFO)
logging.info("starting")
model, table = mlp(), open("table.csv", "w")
for _ in range(3):
    loss = F.cross_entropy(model(X), Y)
    text = f"made up {loss.item()}"
    print(text), logging.info(text), print(text, file=table, flush=True)
    with open("later.txt", "a") as file:
        file.write(text)
    torch.save(model.state_dict(), "weights.pt")
    loss.backward()
"""
    result = run(script, "check", *options)
    assert (result.exit_code, "made up" in result.output) == (0, False)
    written = {path.name for path in Path().iterdir() if path.stat().st_size}
    assert written == {"train.py", "new.log"}
    assert Path("new.log").read_text("utf-8") == "INFO:root:starting\n"


def test_the_run_ends_however_many_epochs_there_are(run):
    script = "model = mlp()\nwhile True:\n    fit(model, DataLoader(TensorDataset(X, Y), 8))\n"
    assert run(script).exit_code == 0


def test_a_script_that_calls_no_model_is_asked_for_its_input(run):
    result = run("model = mlp()\n")
    assert (result.exit_code, "--input" in result.stderr) == (2, True)


def test_a_step_that_is_not_reached_is_named(run):
    script = "model = mlp()\nmodel(X)\nfit(model, np.load('missing.npy'))\n"
    result = run(script, "check", "--strict")
    assert result.exit_code == 1
    assert "warning[partly-run]" in result.stdout
    assert "left out the training step" in result.stdout


def test_a_fix_is_verified_on_the_script(run):
    result = run("model = nn.Linear(9, 3)\nfit(model)\n", "check", "--fix", "--unsafe-fixes")
    assert result.exit_code == 0
    assert "nn.Linear(8, 3)" in Path("train.py").read_text("utf-8")


STEP = """
model = nn.Linear(1024, 1024, bias=False)
other = nn.Linear(1024, 1024, bias=False).requires_grad_(False)
opt = torch.optim.{optimizer}(model.parameters(), lr=0.1, {settings})
x = torch.ones({batch}, 1024)
with torch.autocast("cuda", enabled={amp}):
    y = model(x)
    loss = {loss}
loss.backward()
opt.step()
"""


def report(run, *options, optimizer="SGD", settings="", batch=1, amp=False, loss="y.mean()"):
    script = STEP.format(optimizer=optimizer, settings=settings, batch=batch, amp=amp, loss=loss)
    return json.loads(run(script, "report", "--format", "json", *options).stdout)


@pytest.mark.parametrize(
    ("settings", "copies"),
    [
        ({}, 2),
        ({"settings": "momentum=0.9"}, 3),
        ({"optimizer": "AdamW"}, 5),
        ({"optimizer": "AdamW", "loss": "other(y).mean()"}, 6),
    ],
)
def test_the_memory_is_that_of_the_scripts_optimiser_and_models(run, settings, copies):
    found = report(run, **settings)["totals"]["training_bytes"]
    assert found == pytest.approx(copies * 4 * MIB, abs=4 * MIB * 1.01)
    assert found >= copies * 4 * MIB


def test_the_scripts_precision_holds_unless_an_option_says_otherwise(run):
    assert report(run, amp=True)["training"]["amp"]
    assert not report(run, "--no-amp", amp=True)["training"]["amp"]


@pytest.mark.parametrize(("batch", "options"), [(8192, []), (8, ["--batch", "8192"])])
def test_the_loss_takes_memory_too(run, batch, options):
    # Each tensor has 32 MiB. Each tanh keeps its result, and the last makes one more gradient.
    plain = report(run, *options, batch=batch)["totals"]["training_bytes"]
    longer = report(run, *options, batch=batch, loss="y.tanh().tanh().tanh().tanh().mean()")
    assert longer["totals"]["training_bytes"] - plain == pytest.approx(5 * 32 * MIB, rel=0.1)


def test_solve_batch_takes_a_script(run):
    script = STEP.format(optimizer="SGD", settings="", batch=64, amp=False, loss="y.mean()")
    found = json.loads(
        run(script, "solve", "batch", "--gpu-memory", "2GiB", "--format", "json").stdout
    )
    # The input, the output and its gradient, of 4 KiB each.
    assert found["training_bytes"] == pytest.approx(3 * 4096 * found["batch"], rel=0.05)


def test_a_file_that_is_mapped_into_memory_gets_no_made_up_value(run):
    script = """
losses, model = np.memmap("losses.bin", "uint8", "w+", shape=4), mlp()
losses[0] = 1 + abs(model(X).sum().item())
losses.flush()
"""
    assert run(script).exit_code == 0
    assert Path("losses.bin").read_bytes() == bytes(4)


def test_an_exception_does_not_show_a_made_up_value(run):
    result = run("raise ValueError(f'{mlp()(X).sum().item()} is ' + 'sec' + 'ret')")
    assert "ValueError" in result.stdout
    assert "secret" not in result.output


def test_the_largest_batch_does_not_depend_on_the_scripts_own(run):
    def largest(batch):
        script = STEP.format(optimizer="SGD", settings="", batch=batch, amp=False, loss="y.mean()")
        result = run(script, "solve", "batch", "--gpu-memory", "2GiB", "--format", "json")
        return json.loads(result.stdout)["batch"]

    # The allocator rounds the tensors of one sample up, which errs on the safe side.
    assert 0.9 * largest(4096) < largest(1) <= largest(4096)


def test_an_optimiser_that_never_steps_is_named(run):
    script = (
        "model = mlp()\noptimiser = torch.optim.SGD(model.parameters())\nmodel(X).sum().backward()"
    )
    assert "left out the step of" in run(script).stdout
