"""Each command on an input, and on one with ten times the layers, findings, variants or files."""

import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import CONVPLAN, Cost, Result, cost_of, ms

GOAL = 11
CONV = 'type = "conv", filters = 8, kernel = 3, padding = 1'
FIX_PYTHON = "check net.py --input 1x8x8x8 --fix --unsafe-fixes"


def _spec(entries: list[str]) -> str:
    lines = "".join(f"{{ {entry} }},\n" for entry in entries)
    return f'input = {{ shape = [8, 16, 16], layout = "CHW" }}\nlayers = [\n{lines}]\n'


def _write(folder: Path, text: str, name: str = "net.toml") -> None:
    (folder / name).write_text(text, encoding="utf-8")


def _chain(folder: Path, layers: int) -> None:
    _write(folder, _spec([f'{CONV}, activation = "relu"'] * layers))


def _repeats(folder: Path, layers: int) -> None:
    _write(folder, _spec([f'{CONV}, activation = "relu", repeat = {layers}']))


def _dense_skips(folder: Path, layers: int) -> None:
    entries = []
    for last in range(1, layers // 2 + 1):
        sources = [f"conv{earlier}" for earlier in range(max(last - 8, 1), last + 1)]
        entries += [CONV, f'type = "concat", from = {["input", *sources]}']
    _write(folder, _spec(entries))


def _two_chains(folder: Path, layers: int) -> None:
    """In the second, every tenth layer has another activation."""
    _chain(folder, layers)
    ten = [f'{CONV}, activation = "relu"'] * 9 + [f'{CONV}, activation = "gelu"']
    _write(folder, _spec(ten * (layers // 10)), "new.toml")


def _onnx_file(folder: Path, layers: int) -> None:
    _chain(folder, layers)
    export = [CONVPLAN, "export", "net.toml", "--to", "onnx", "-o", "net.onnx"]
    subprocess.run(export, cwd=folder, check=True, capture_output=True)


def _warnings(folder: Path, findings: int) -> None:
    """Each convolution has a bias, which its batch norm cancels."""
    _write(folder, _spec([CONV, 'type = "batch_norm", activation = "relu"'] * findings))


def _misspellings(folder: Path, findings: int) -> None:
    _write(folder, _spec([f'{CONV}, activaton = "relu"'] * findings))


def _hidden_errors(folder: Path, errors: int) -> None:
    """Each branch lacks its padding, and the sum that fails hides all later ones."""
    entries = [f'{CONV}, name = "sum0"']
    for number in range(errors):
        entries += [
            f'type = "conv", name = "branch{number}", filters = 8, kernel = 3, activation = "relu"',
            f'type = "add", name = "sum{number + 1}", from = ["sum{number}", "branch{number}"]',
        ]
    _write(folder, _spec(entries))


def _python_errors(folder: Path, errors: int) -> None:
    layers = "    nn.Conv2d(99, 8, 1),\n    nn.ReLU(),\n" * errors
    _write(folder, f"from torch import nn\nmodel = nn.Sequential(\n{layers})\n", "net.py")


def _hidden_python_errors(folder: Path, errors: int) -> None:
    lines = ["from torch import nn", "class Net(nn.Module):", "    def __init__(self):"]
    lines += ["        super().__init__()"]
    lines += [f"        self.conv{number} = nn.Conv2d(8, 8, 3)" for number in range(errors)]
    lines += ["    def forward(self, x):"]
    lines += [f"        x = x + self.conv{number}(x).relu()" for number in range(errors)]
    _write(folder, "\n".join([*lines, "        return x\n"]), "net.py")


def _variants(folder: Path, variants: int) -> None:
    spec = _spec(['type = "conv", filters = "${width}", kernel = 3, activation = "relu"'] * 5)
    tables = [
        f"[variants.w{width}]\nvars = {{ width = {width} }}\n" for width in range(1, variants)
    ]
    _write(folder, "".join([spec, "vars = { width = 8 }\n", *tables]))


def _files(folder: Path, files: int) -> None:
    for number in range(files):
        _write(folder, _spec([f'{CONV}, activation = "relu"'] * 10), f"{number}.toml")


class Case(NamedTuple):
    command: str
    write_input: Callable[[Path, int], None]
    size: int  # of the smaller input
    unit: str
    status: int = 0


CASES = [
    Case("check net.toml", _chain, 10_000, "layers in a chain"),
    Case("check net.toml", _repeats, 10_000, "layers as repeats"),
    Case("check net.toml", _dense_skips, 10_000, "layers with dense skips"),
    Case("check net.toml --select all", _warnings, 300, "findings"),
    Case("check net.toml --format sarif", _misspellings, 90, "errors", status=1),
    Case("check net.toml --fix --unsafe-fixes", _misspellings, 90, "errors"),
    Case("check net.toml --fix --unsafe-fixes", _warnings, 300, "findings"),
    Case("check net.toml --fix --unsafe-fixes", _hidden_errors, 50, "errors that hide each other"),
    Case(FIX_PYTHON, _python_errors, 20, "errors"),
    Case(FIX_PYTHON, _hidden_python_errors, 5, "errors that hide each other"),
    Case("check net.toml", _variants, 300, "variants"),
    Case("check .", _files, 300, "files"),
    *(
        Case(f"report net.toml --format {form}", _chain, 1000, "layers")
        for form in ("text", "json", "csv", "markdown", "latex", "html")
    ),
    Case("draw net.toml", _dense_skips, 1000, "layers"),
    Case("draw net.toml --format mermaid", _dense_skips, 1000, "layers"),
    Case("diff net.toml new.toml", _two_chains, 1000, "layers"),
    Case("export net.toml --to torch", _chain, 1000, "layers"),
    Case("export net.toml --to keras", _chain, 1000, "layers"),
    Case("export net.toml --to onnx -o net.onnx", _chain, 1000, "layers"),
    Case("import net.onnx", _onnx_file, 500, "layers"),
    Case("run net.toml", _chain, 1000, "layers"),
    Case("solve input net.toml", _chain, 1000, "layers"),
    Case("solve input net.toml --limit macs=100G", _chain, 1000, "layers"),
]


def _cost(case: Case, size: int) -> Cost:
    with tempfile.TemporaryDirectory() as name:
        case.write_input(Path(name), size)
        return cost_of([CONVPLAN, *shlex.split(case.command)], case.status, folder=Path(name))


def measure() -> Iterator[Result]:
    for case in CASES:
        small, large = _cost(case, case.size), _cost(case, 10 * case.size)
        time, memory = large.seconds / small.seconds, large.megabytes / small.megabytes
        yield Result(
            work=f"`{case.command}`, {10 * case.size:,} {case.unit}",
            ours=f"{ms(large.seconds)}, {large.megabytes:,.0f} MB",
            theirs=f"{case.size:,}: {ms(small.seconds)}, {small.megabytes:,.0f} MB",
            ratio=f"{time:.1f}× the time, {memory:.1f}× the memory",
            goal=f"≤ {GOAL}×",
            met=max(time, memory) <= GOAL,
        )
