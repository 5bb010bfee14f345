"""Convert the Keras models of `tiny_models`, and compare convplan's figures with the real ones.

    python -m benchmarks.devices.tiny convert FOLDER   # needs tensorflow-cpu
    python -m benchmarks.devices.tiny compare FOLDER   # needs tflite-micro, tflite and keras

The true RAM of a model is the least arena in which it starts, and that of a file is the arena that
the runtime reports. `compare` exits with 1 where a figure is too low, or an "ok" is wrong.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import convplan

ARENA = 20_000_000
SLACK = 1024


def measure(path):
    """The true figures to hold the model to, and the file. Both are None if it does not run."""
    from benchmarks.devices.runtime import least_to_start, runs_apart
    from tests.frameworks.tflite_models import arena_bytes

    if not path.exists() or not runs_apart(path, ARENA):
        return None, None
    flash, kept = path.stat().st_size, arena_bytes(path, ARENA)
    return {"flash": flash, "ram": least_to_start(path, kept)}, {"flash": flash, "ram": kept}


def judge_figure(ours, real):
    if ours < real:
        return "too low"
    if ours <= 1.1 * real + SLACK:
        return "within 10% + 1 KiB"
    return "further above"


def judge_refusal(reason, truth):
    if truth is None:
        return f"does not load; {reason}", [f"rightly refused ({reason})"]
    text = f"flash {truth['flash']:>7} ram {truth['ram']:>7}; {reason}"
    return text, [f"falsely refused ({reason})"]


def judge(path, truth, **options):
    """The text for the table, and the verdicts for the summary."""
    try:
        checked = convplan.check(path, target="tflite-micro", fixes=False, **options)
    except convplan.CallError:
        return judge_refusal("unreadable", truth)
    if not checked.ok:
        errors = [found for found in checked.diagnostics if found.severity == "error"]
        return judge_refusal(errors[0].rule, truth)
    if truth is None:
        return "does not load; WRONG OK", ["wrong ok"]
    cells, verdicts = [], []
    for figure, real in truth.items():
        ours = checked.plan.totals.figure(figure)
        mark = "LOW" if ours < real else ""
        cells.append(f"{figure} {real:>7} {ours:>7} {ours / real:4.2f} {mark:3}")
        verdicts.append(f"{figure} {judge_figure(ours, real)}")
    return " ".join(cells), verdicts


def compare(folder):
    """Returns the number of faults."""
    models = sorted(folder.glob("*.keras"))
    # Measuring forks, so it is done before Keras is imported and starts its threads.
    truths = [measure(model.with_suffix(".tflite")) for model in models]
    of_models, of_files = Counter(), Counter()
    print(f"{'':32} {'Keras model: true, predicted, ratio':59} | .tflite file: the same")
    for model, (model_truth, file_truth) in zip(models, truths, strict=True):
        model_text, verdicts = judge(model, model_truth, dtype="int8")
        of_models.update(verdicts)
        file, file_text = model.with_suffix(".tflite"), "does not convert"
        if file.exists():
            file_text, verdicts = judge(file, file_truth)
            of_files.update(verdicts)
        print(f"{model.stem:32} {model_text:59} | {file_text}".rstrip(), flush=True)
    for title, counts in (("Keras models", of_models), (".tflite files", of_files)):
        print(f"\n{title}")
        for verdict, count in sorted(counts.items()):
            print(f"{count:5} {verdict}")
    both = of_models + of_files
    return both["flash too low"] + both["ram too low"] + both["wrong ok"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("step", choices=["convert", "compare"])
    parser.add_argument("folder", type=Path, help="for the .keras and .tflite files")
    arguments = parser.parse_args()
    if arguments.step == "convert":
        # Each step imports its own framework, so that they can run in different environments.
        from benchmarks.devices.tiny_conversion import convert_all
        from benchmarks.tiny_models import MODELS

        convert_all(MODELS, arguments.folder)
        return 0
    faults = compare(arguments.folder)
    print(f"\nfaults: {faults}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
