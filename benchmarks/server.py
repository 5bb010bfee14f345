"""The language server: from an edit or a save to its findings, beside a check of the same text."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import convplan
from benchmarks.harness import CONVPLAN, ROOT, Result, calls, within

RESNET = (ROOT / "specs" / "resnet50.toml").read_text(encoding="utf-8")
MODEL = """\
import torch
from torch import nn


# convplan: --input 8x3x32x32
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(3, 6, 5), nn.Conv2d(6, 16, 5)
        self.pool = nn.MaxPool2d(2)
        self.fc1, self.fc2 = nn.Linear(400, 120), nn.Linear(120, 10)

    def forward(self, x):
        x = self.pool(torch.relu(self.conv1(x)))
        x = self.pool(torch.relu(self.conv2(x)))
        return self.fc2(torch.relu(self.fc1(x.flatten(1))))
"""


class _Editor:
    """The least that the protocol asks of a client, so that the time is the server's."""

    def __init__(self, server: subprocess.Popen[bytes]) -> None:
        self.server = server
        self.versions = count(1)
        self.send("initialize", id=1, capabilities={}, initializationOptions={"python": True})
        self.receive()

    def send(self, method: str, id: int | None = None, **params: object) -> None:
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        body = json.dumps(message if id is None else message | {"id": id}).encode()
        self.server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.server.stdin.flush()

    def receive(self) -> dict:
        headers = dict(line.split(b":") for line in iter(self.server.stdout.readline, b"\r\n"))
        return json.loads(self.server.stdout.read(int(headers[b"Content-Length"])))

    def errors(self) -> int:
        return sum(found["severity"] == 1 for found in self.receive()["params"]["diagnostics"])

    def open(self, file: Path, text: str) -> None:
        file.write_text(text, encoding="utf-8")
        document = {"uri": file.as_uri(), "languageId": "", "version": 0, "text": text}
        self.send("textDocument/didOpen", textDocument=document)
        self.receive()

    def change(self, file: Path, text: str) -> None:
        """Each text is new, so that nothing could be answered from memory."""
        version = next(self.versions)
        self.send(
            "textDocument/didChange",
            textDocument={"uri": file.as_uri(), "version": version},
            contentChanges=[{"text": f"{text}# {version}\n"}],
        )

    def close(self, file: Path) -> None:
        self.send("textDocument/didClose", textDocument={"uri": file.as_uri()})
        self.receive()


def _spec(editor: _Editor, file: Path, text: str, is_sound: bool) -> tuple[float, float]:
    def edit() -> None:
        editor.change(file, text)
        assert (editor.errors() == 0) == is_sound

    editor.open(file, text)
    times = calls({"edit": edit, "check": lambda: convplan.check(file)}, rounds=41)
    editor.close(file)
    return times["edit"], times["check"]


def _model(editor: _Editor, file: Path, text: str, is_sound: bool) -> tuple[float, float]:
    def save() -> None:
        editor.change(file, text)
        editor.send("textDocument/didSave", textDocument={"uri": file.as_uri()})
        assert (editor.errors() == 0) == is_sound

    def command() -> None:
        done = subprocess.run([CONVPLAN, "check", file], capture_output=True)
        assert done.returncode == (0 if is_sound else 1)

    editor.open(file, text)
    times = calls({"save": save, "command": command}, rounds=7)
    editor.close(file)
    return times["save"], times["command"]


def measure() -> Iterator[Result]:
    broken_spec = RESNET.replace('stride = "${stride}", act', "act")
    broken_model = MODEL.replace("400", "256")
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [CONVPLAN, "server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as server,
    ):
        editor, spec, model = _Editor(server), Path(folder, "net.toml"), Path(folder, "net.py")
        ours, theirs = _spec(editor, spec, RESNET, is_sound=True)
        yield within("from an edit of ResNet-50 to its findings", ours, "warm `check()`", theirs, 3)
        ours, theirs = _spec(editor, spec, broken_spec, is_sound=False)
        yield within("the same with an error and its fixes", ours, "warm `check()`", theirs, 3)
        ours, theirs = _model(editor, model, MODEL, is_sound=True)
        yield within("from saving LeNet in PyTorch to its findings", ours, "`check`", theirs, 0.1)
        ours, theirs = _model(editor, model, broken_model, is_sound=False)
        yield within("the same with an error and its fixes", ours, "`check`", theirs, 0.1)
