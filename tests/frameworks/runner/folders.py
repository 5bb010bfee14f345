"""A folder as a researcher has it: with checkpoints, logs and results that must stay."""

from pathlib import Path

FILES = {
    "best.pt": "weights",
    "train.log": "epoch 1\n",
    "results.json": "[0.9]",
    "width.txt": "3",
    "runs/1/events": "scalars",
    "runs/2/events": "more scalars",
    "cfg.json": '{"classes": 3}',
}


def fill(folder):
    for name, text in FILES.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def state(folder):
    """Each file's contents and details. Its number shows whether it was replaced."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {
        str(path): (path.read_bytes(), status.st_ino, status.st_mode, status.st_mtime_ns)
        for path, status in zip(files, map(Path.stat, files), strict=True)
    }


def is_unchanged(before, folder):
    return before.items() <= state(folder).items()
