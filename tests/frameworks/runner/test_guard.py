"""What a script can't do to files, programs and the person who waits."""

import gc
import os
import sys
import textwrap
import weakref
from pathlib import Path

import pytest

import convplan as api
from convplan.runner import process
from tests.frameworks.runner.folders import FILES, fill, is_unchanged, state

torch = pytest.importorskip("torch")

START = "import io, os, pathlib, shutil, subprocess, sys, time, torch\nfrom torch import nn\n"
MODEL = "model = nn.Linear(4, 2)\n"


@pytest.fixture
def check(convplan):
    """Checks a script in a full folder, and asserts that the folder's files stay as they are."""
    fill(Path())

    def run(script, *options):
        Path("train.py").write_text(START + textwrap.dedent(script), encoding="utf-8")
        before = state(Path())
        result = convplan("check", "train.py", "--input", "2x4", *options)
        assert is_unchanged(before, Path()) or "--unguarded" in options
        return result

    return run


def parameters(result):
    assert result.exit_code == 0, result.output
    line = next(line for line in result.stdout.splitlines() if line.startswith("Parameters"))
    return int(line.split()[1].replace(",", ""))


@pytest.mark.parametrize(
    "statement",
    [
        'open("best.pt", "r+b").write(b"x")',
        'os.close(os.open("best.pt", os.O_WRONLY | os.O_TRUNC))',
        'io.FileIO("best.pt", "w")',
        'import posix; posix.remove("best.pt")',
        'os.truncate("best.pt", 1)',
        'os.chmod("best.pt", 0o400); os.utime("best.pt", (1, 1))',
        'pathlib.Path("best.pt").touch()',
        'shutil.move("runs", "older"); open("older/1/events", "w"); shutil.rmtree("older/2")',
        'os.rename("best.pt", "b"); open("b", "a").write("x"); os.remove("b")',
        'os.mkdir("new"); os.rename("runs", "new/runs"); shutil.rmtree("new")',
        'os.symlink("best.pt", "latest"); open("latest", "w")',
        'os.symlink("runs", "latest"); os.remove("latest/1/events")',
        'os.link("best.pt", "twin"); open("twin", "w")',
        'os.chdir("runs"); os.remove("../best.pt"); os.removedirs("1/../2/nothing")',
        'os.remove("events", dir_fd=os.open("runs/1", os.O_RDONLY))',
        'import numpy; numpy.zeros(3).tofile("best.pt")',
        'import numpy; numpy.memmap("train.log", mode="r+")[0] = 0',
        'import h5py; h5py.File("best.pt", "w").close()',
        'import sqlite3; sqlite3.connect("empty.db").execute("create table a (b)")',
        'import tarfile, gzip; tarfile.open("best.pt", "w").close(); gzip.open("train.log", "w")',
        'torch.jit.script(nn.ReLU()).save("best.pt")',
        'import ctypes; ctypes.CDLL(None).unlink(b"best.pt")',
        'import atexit; atexit.register(os.remove, "best.pt")',
        'import threading; threading.Thread(target=os.remove, args=["best.pt"]).start()',
        'import multiprocessing as mp; mp.Process(target=os.remove, args=["best.pt"]).start()',
        'os.popen("rm best.pt").read()',
        'os.execv("/bin/rm", ["rm", "best.pt"])',
        'subprocess.Popen(["rm", "best.pt"]).wait()',
    ],
)
def test_no_way_of_writing_reaches_a_file(check, statement):
    Path("empty.db").touch()
    assert parameters(check(f"{statement}\n{MODEL}")) == 10


@pytest.mark.parametrize(
    ("statements", "units"),
    [
        ('open("width.txt", "a").write("5")\nn = int(open("width.txt").read())', 35),
        ('os.remove("best.pt")\nn = 5 + os.path.exists("best.pt")', 5),
        ('shutil.rmtree("runs/1")\nn = len(os.listdir("runs"))', 1),
        ('shutil.rmtree("runs")\nos.makedirs("runs/a")\nn = len(list(os.walk("runs")))', 2),
        ('os.rename("width.txt", "w")\nn = int(open("w").read()) + ("w" in os.listdir())', 4),
        ('open("sizes.py", "w").write("n = 6")\nfrom sizes import n', 6),
        ('torch.save(7, "best.pt")\nn = torch.load("best.pt")', 7),
        ('import tempfile\nwith tempfile.NamedTemporaryFile(dir=".") as f:\n    n = 2', 2),
        ('os.remove("runs/1/events")\nn = len(list(pathlib.Path("runs").rglob("*")))', 3),
    ],
)
def test_the_script_sees_its_own_changes(check, statements, units):
    Path("sizes.py").write_text("n = 1\n", encoding="utf-8")
    result = check(f"{statements}\nmodel = nn.Linear(4, n)\n", "--strict")
    assert parameters(result) == 5 * units


def test_new_files_are_made_and_listed(check):
    script = 'os.makedirs("out/a")\nlog = open("out/a/log", "w")\nlog.write("x")\n'
    result = check(f'{script}open("new.txt", "w").close()\nos.remove("best.pt")\n{MODEL}')
    assert Path("out/a/log").read_text(encoding="utf-8") == "x"
    assert "note: the code has made out and new.txt\n" in result.stderr
    assert "note: its changes to best.pt were thrown away\n" in result.stderr


def test_nothing_is_left_that_the_next_real_run_would_take_for_its_own(check):
    check(
        f'{MODEL}torch.save(model.state_dict(), "first.pt")\n'
        'with open("cache.pkl", "wb") as f:\n    model(torch.ones(4)).sum().backward()\n'
    )
    assert not Path("first.pt").exists()
    assert not Path("cache.pkl").exists()


def test_a_stop_runs_no_handler(check):
    result = check(
        """
        model = nn.Linear(4, 2)
        try:
            model(torch.ones(4)).sum().backward()
        except:
            print("CAUGHT")
        finally:
            print("FINALLY")
        print("AFTER")
        """
    )
    assert result.stderr == "note: the run stops at train.py:6, which starts to train\n"


@pytest.mark.parametrize(
    "waiting",
    [
        "input()",
        "while True:\n    try:\n        input()\n    except EOFError:\n        pass",
        "sys.stdin.read(); breakpoint(); time.sleep(1000)",
        "while not os.path.exists('ready'):\n    time.sleep(1)",
        "import threading; threading.Event().wait()",
        "while True:\n    model(torch.ones(4))",
        "model.weight.grad = torch.ones(2, 4)\nwhile True:\n"
        "    torch.optim.SGD(model.parameters(), 1).step()",
        "for x in torch.utils.data.DataLoader(range(9), num_workers=2, pin_memory=True):\n    pass",
    ],
)
def test_nothing_waits(check, waiting):
    assert parameters(check(f"{MODEL}{waiting}\n", "--strict")) == 10


def test_keras_does_not_train(check):
    result = check(
        """
        import keras, numpy
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
        model.compile("sgd", "mse")
        model.save_weights("best.weights.h5")
        model.fit(numpy.ones((8, 4)), numpy.ones((8, 2)), epochs=10**9)
        keras.models.clone_model(model).add(keras.layers.Dense(1))
        """,
        "--strict",
    )
    assert parameters(result) == 10
    assert "train.py:8, which starts to train" in result.stderr


def test_unguarded_lifts_the_guard_on_files_and_programs_alone(check):
    script = 'os.remove("train.log")\nos.system("echo 9 > width.txt")\n'
    script += 'model = nn.Linear(4, int(open("width.txt").read()))\n'
    script += 'model(torch.ones(4)).sum().backward()\nos.remove("best.pt")\n'
    assert parameters(check(script, "--unguarded", "--strict")) == 45
    assert (Path("train.log").exists(), Path("best.pt").exists()) == (False, True)


def test_no_file_of_a_project_lifts_the_guard(convplan):
    Path("a.py").write_text(f"{START}# convplan: --input 2x4 --unguarded\n{MODEL}", "utf-8")
    assert convplan("check", "a.py").exit_code == 2
    Path("convplan.toml").write_text("unguarded = true\n", encoding="utf-8")
    assert "unknown-key" in convplan("check", "a.py:model", "--input", "2x4").output


def test_forward_is_guarded_too(check):
    script = """
        class Net(nn.Linear):
            def forward(self, x):
                open("train.log", "w").write("called")
                {}
                return super().forward(x)
        model = Net(4, 2)
        """
    assert parameters(check(script.format("pass"))) == 10
    result = check(script.format("x = x * os.system('rm best.pt')"))
    assert (result.exit_code, "--unguarded" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "harm", [lambda x: Path("train.log").write_text(""), lambda x: torch.save(x, "best.pt")]
)
def test_a_model_in_memory_is_refused_before_it_writes(check, harm):
    model = torch.nn.Linear(4, 2)
    model.register_forward_pre_hook(lambda module, x: harm(x) and None)
    before = state(Path())
    with pytest.raises(api.CallError, match="unguarded=True"):
        api.plan(model, input="2x4")
    assert is_unchanged(before, Path())


def test_no_garbage_is_collected_under_the_guard():
    def leave_garbage(module, x):
        circle = torch.nn.Identity()
        circle.__dict__["itself"] = circle
        weakref.finalize(circle, os.remove, "old.txt")
        del circle
        return [[] for _ in range(500_000)] and None  # enough to start a collection

    model = torch.nn.Linear(4, 2)
    model.register_forward_pre_hook(leave_garbage)
    Path("old.txt").touch()
    assert api.plan(model, input="2x4").totals.params == 10
    gc.collect()
    assert not Path("old.txt").exists()


def test_trials_of_fixes_leave_nothing(convplan):
    script = "import tempfile\nopen(f'log{len(os.listdir())}', 'w').close()\n"
    Path("a.py").write_text(f"{START}{script}model = nn.Linear(5, 2)\n", encoding="utf-8")
    assert '"title"' in convplan("check", "a.py", "--input", "2x4", "--format", "json").stdout
    assert sorted(path.name for path in Path().iterdir()) == ["a.py", "log1"]


@pytest.mark.parametrize("copies_itself", [True, False])
def test_a_crash_is_named(check, monkeypatch, copies_itself):
    monkeypatch.setattr(process, "COPIES_ITSELF", copies_itself and sys.platform == "linux")
    result = check(f'print("before")\n{MODEL}os._exit(3)\n')
    assert (result.exit_code, result.stderr.splitlines()[0]) == (2, "before")
    assert "exit status 3" in result.stderr
    assert parameters(check(f'os.remove("best.pt")\n{MODEL}')) == 10
    assert Path("best.pt").read_text(encoding="utf-8") == FILES["best.pt"]
