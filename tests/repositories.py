"""Git repositories of small networks, in the current folder."""

import json
import subprocess
from pathlib import Path


def net(units, more=""):
    """It has 10 parameters for each unit."""
    return (
        'input = { shape = [9], layout = "C" }\n'
        'description = "One layer"\n'
        f"vars = {{ units = {units} }}\n"
        'layers = [{ type = "dense", units = "${units}" }]\n' + more
    )


def keras_model(units):
    layers = [
        {"class_name": "InputLayer", "config": {"name": "x", "batch_shape": [None, 9]}},
        {"class_name": "Dense", "config": {"name": "y", "units": units}},
    ]
    return json.dumps({"class_name": "Sequential", "config": {"name": "m", "layers": layers}})


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def git(*words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *words], check=True, capture_output=True)


def commit(files):
    write(files)
    git("add", "-A")
    git("commit", "--no-gpg-sign", "-m", "Change the networks")
