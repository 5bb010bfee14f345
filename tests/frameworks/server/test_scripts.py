"""The language server on marked Python files, whose code it runs in a worker process."""

import asyncio

import psutil
import pytest
import pytest_asyncio

import convplan
from tests.frameworks.editor import PATIENCE, started

pytestmark = pytest.mark.asyncio(loop_scope="module")

MODEL = """\
import torch
from torch import nn

# convplan: --input 2x3x16x16
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 5)
        self.note, self.fc = "😀卷积", nn.Linear(288, 10)

    def forward(self, x):
        x = self.conv(x)  # 😀
        x = torch.relu(x)
        x = x.view(2, 2, 4, 12, 12)
        x = x.transpose(1, 2).reshape(2, 8, 12, 12)
        x = nn.functional.max_pool2d(
            x, 2
        )
        return self.fc(x.flatten(1))
"""
SHAPES = {
    11: "2×8×12×12",
    12: "2×8×12×12",
    13: "2×2×4×12×12",
    14: "2×8×12×12",
    17: "2×8×6×6",
    18: "2×10",
}
BROKEN = MODEL.replace("288", "100")
SPEC = 'input = { shape = [8], layout = "C" }\nlayers = [{ type = "dense", units = 4 }]\n'


def doing(statement):
    """The model, with a statement at the start of its `forward`."""
    return MODEL.replace("        x = self.conv", f"        {statement}\n        x = self.conv")


def looping(folder):
    """A model that leaves the file `started`, and never ends."""
    signal = f"open({str(folder / 'started')!r}, 'w').close()"
    return doing(f"{signal}\n        while True: pass")


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared(tmp_path_factory):
    options = {"python": True, "timeLimit": 10 * PATIENCE}
    async with started(tmp_path_factory.mktemp("editor"), options=options) as editor:
        yield editor


@pytest_asyncio.fixture(loop_scope="module")
async def editor(shared, tmp_path):
    shared.folder, shared.texts = tmp_path, {}
    yield shared
    for name in shared.texts:
        shared.close(name)


async def test_findings_are_those_of_the_command_and_their_fix_applies(editor):
    editor.open("net.py", BROKEN)
    (finding,) = await editor.findings("net.py")
    (expected,) = convplan.check(editor.folder / "net.py").diagnostics
    assert (finding.code, finding.range.start.line + 1) == (expected.rule, expected.line)
    assert finding.message.startswith(expected.message)
    lines = {place.location.range.start.line for place in finding.related_information}
    assert {8, 18} <= lines | {finding.range.start.line}
    (action, *_) = await editor.actions("net.py", finding.range)
    assert editor.edited("net.py", action.edit.changes[editor.uri("net.py")]) == MODEL
    editor.change("net.py", "\n" + BROKEN)
    assert await editor.actions("net.py") == []  # its edit would now miss
    editor.save("net.py", MODEL)
    assert await editor.findings("net.py") == []


async def test_shapes_stand_at_the_ends_of_lines_and_move_with_them(editor):
    editor.open("net.py", MODEL)
    await editor.findings("net.py")
    assert await editor.labels("net.py") == SHAPES
    first = (await editor.hints("net.py"))[0]
    assert MODEL[: editor.offset("net.py", first.position)].endswith("# 😀")
    assert f"parameters: {8 * (3 * 25 + 1)}" in await editor.hover("net.py", "self.conv(x)")
    editor.change("net.py", "def (\n" + MODEL)
    assert await editor.labels("net.py") == {line + 1: x for line, x in SHAPES.items()}


async def test_shapes_before_an_error_are_shown(editor):
    editor.open("net.py", MODEL.replace("x = x.view(2, 2, 4, 12, 12)", "x = x + x[:, :3]"))
    await editor.findings("net.py")
    assert await editor.labels("net.py") == {11: SHAPES[11], 12: SHAPES[12]}


async def test_each_mark_adds_its_shapes(editor):
    editor.open("net.py", MODEL.replace("\n\n#", "\n# convplan: --input 2x3x20x20\n#"))
    await editor.findings("net.py")
    assert (await editor.labels("net.py"))[11] == "2×8×16×16 | 2×8×12×12"


async def test_an_edit_to_an_imported_module_is_seen(editor):
    part = "from torch import nn\nclass Part(nn.Conv2d):\n"
    part += "    def forward(self, x):\n        return super().forward(x)[:, :8]\n"
    editor.write("part.py", part)
    editor.open("net.py", "from part import Part\n" + MODEL.replace("nn.Conv2d", "Part"))
    assert await editor.findings("net.py") == []
    editor.open("part.py", part)
    assert await editor.labels("part.py") == {3: "2×8×12×12"}
    editor.save("part.py", part.replace(":8", ":4"))
    assert await editor.rules("net.py") == ["reshape-mismatch"]
    editor.save("part.py", part.replace("super()", "supe()"))
    assert await editor.rules("net.py") == await editor.rules("part.py") == ["model-error"]


async def test_only_marked_files_run_and_only_when_opened_or_saved(editor):
    def recording(word):
        return doing(f"open({str(editor.folder / word)!r}, 'w').close()")

    editor.open("plain.py", recording("unmarked").replace("# convplan:", "#"))
    editor.open("net.py", recording("opened"))
    await editor.findings("net.py")
    editor.change("net.py", recording("typed"))
    editor.open("other.py", MODEL)
    editor.save("other.py", MODEL)
    await editor.findings("net.py")
    assert {path.name for path in editor.folder.iterdir() if not path.suffix} == {"opened"}


async def test_the_guard_holds_and_new_files_are_logged(editor):
    editor.write("log", "old")
    writes = "; ".join(f"open({str(editor.folder / name)!r}, 'w')" for name in ("log", "fresh"))
    editor.open("net.py", doing(writes))
    assert await editor.findings("net.py") == []
    assert (editor.folder / "log").read_text(encoding="utf-8") == "old"
    assert "has made fresh" in editor.client.log_messages[-1].message


async def test_a_file_that_loses_its_mark_loses_its_findings(editor):
    editor.open("net.py", BROKEN)
    assert await editor.findings("net.py")
    editor.save("net.py", BROKEN.replace("# convplan:", "#"))
    assert await editor.findings("net.py") == []
    assert await editor.hints("net.py") == []


async def test_a_mark_that_cannot_be_read_is_pointed_at(editor):
    editor.open("net.py", MODEL.replace("--input", "--inptu"))
    (finding,) = await editor.findings("net.py")
    assert (finding.range.start.line, "--inptu" in finding.message) == (3, True)


async def test_the_configuration_holds_for_python_too(editor):
    editor.write("convplan.toml", 'limits = { params = "1k" }\n')
    editor.open("net.py", MODEL)
    assert await editor.rules("net.py") == ["over-limit"]


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("print('Content-Length: 5\\r\\n\\r\\n' * 10**5)", None),
        ("import os; os.write(1, b'x' * 10**6); os.write(2, b'x' * 10**6)", None),
        ("import os; os.chdir(os.pardir); nn.Linear = None", None),
        ("input()", "EOFError"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("import sys; sys.exit(3)", "SystemExit"),
        ("import os; os._exit(3)", "exit status 3"),
        ("import os; os.kill(os.getpid(), 9)", "signal 9"),
    ],
)
async def test_what_the_code_does_stays_in_its_own_check(editor, statement, words):
    editor.open("net.py", doing(statement))
    messages = [finding.message for finding in await editor.findings("net.py")]
    assert [words in message for message in messages] == ([True] if words else [])
    editor.save("net.py", MODEL)
    assert await editor.findings("net.py") == []


async def test_specs_are_served_during_a_loop_and_saving_again_ends_it(editor):
    editor.open("net.py", looping(editor.folder))
    await until((editor.folder / "started").exists)
    editor.open("net.toml", SPEC)
    assert await editor.labels("net.toml") == {1: "4"}
    editor.save("net.py", MODEL)
    assert await editor.findings("net.py") == []


async def test_the_time_limit(tmp_path):
    async with started(tmp_path, options={"python": True, "timeLimit": 0.5}) as editor:
        editor.open("net.py", doing("while True: pass"))
        (finding,) = await editor.findings("net.py")
        assert "time limit of 0.5 seconds" in finding.message


@pytest.mark.parametrize("ending", ["shutdown", "kill"])
async def test_no_process_outlives_the_server(tmp_path, ending):
    async with started(tmp_path, options={"python": True}) as editor:
        editor.open("net.py", looping(tmp_path))
        await until((tmp_path / "started").exists)
        processes = editor.process.children(recursive=True)
        assert len(processes) >= 2
        if ending == "kill":
            editor.process.kill()
            await until(lambda: not editor.is_running)
    await until(lambda: all(map(has_ended, processes)))


@pytest.mark.parametrize("options", [None, {"python": False}, {"python": "true"}])
async def test_nothing_runs_unless_the_editor_asks(tmp_path, options):
    async with started(tmp_path, options=options) as editor:
        editor.write("convplan.toml", "python = true\n")
        editor.open("net.py", BROKEN)
        editor.save("net.py", BROKEN)
        assert await editor.hints("net.py") == []
        await until(lambda: not editor.process.children())  # git lists the files, and ends
        warnings = [shown.message for shown in editor.client.messages]
        assert bool(warnings) == (options == {"python": "true"})


async def test_an_editor_that_takes_no_refresh_gets_its_hints_when_they_are_ready(tmp_path):
    async with started(tmp_path, options={"python": True}, refreshes=False) as editor:
        editor.open("net.py", MODEL)
        assert await editor.labels("net.py") == SHAPES


async def test_new_hints_are_announced_twice(tmp_path):
    async with started(tmp_path, options={"python": True}) as editor:
        editor.open("net.py", MODEL)
        async with asyncio.timeout(60):
            while editor.refreshes < 2:
                await asyncio.sleep(0.05)
        assert await editor.labels("net.py") == SHAPES


async def test_each_member_of_a_sequential_gets_its_shape(editor):
    editor.open(
        "net.py",
        """\
from torch import nn
# convplan: --input 2x3x8x8
model = nn.Sequential(
    nn.Conv2d(3, 4, 3), nn.ReLU(),
    nn.Flatten(),
)
""",
    )
    assert await editor.findings("net.py") == []
    assert await editor.labels("net.py") == {3: "2×4×6×6", 4: "2×144"}


async def test_a_keras_model(editor):
    editor.open(
        "net.py",
        """\
import keras
# convplan: --input 2x8x8x3
def build():
    image = keras.Input((8, 8, 3))
    x = keras.layers.Conv2D(4, 3)(image)
    x = keras.layers.Flatten()(x)
    return keras.Model(image, x)
""",
    )
    assert await editor.findings("net.py") == []
    assert await editor.labels("net.py") == {4: "2×6×6×4", 5: "2×144"}
