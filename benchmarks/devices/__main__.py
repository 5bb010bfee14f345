"""Convert random networks and drafts, and compare convplan's figures with the real ones.

    pip install tensorflow-cpu tflite-micro tflite
    python -m benchmarks.devices --first 1 --count 200 --keep converted

It exits with 1 where a figure is below the truth, or a draft does not fit its budget.
"""

import argparse
import hashlib
import json
import statistics
import sys
import tempfile
import tomllib
from pathlib import Path

import convplan
from benchmarks.devices.conversion import convert
from benchmarks.devices.networks import random_network
from benchmarks.devices.runtime import least_to_start
from tests.frameworks.tflite_models import arena_bytes, starts

TARGET = "tflite-micro"
BUDGETS = [
    ("49x10x1:HWC", "plain", {"flash": 64 * 1024, "ram": 16 * 1024}),
    ("32x32x3:HWC", "residual", {"flash": 256 * 1024, "ram": 64 * 1024}),
    ("96x96x3:HWC", "separable", {"flash": 1024 * 1024, "ram": 256 * 1024}),
]
SLACK = {"flash": 4096, "ram": 1024}


def converted(spec, folder):
    """The path of the file. One that is there already is not made again."""
    digest = hashlib.sha256(json.dumps(spec).encode()).hexdigest()[:16]
    path = folder / f"{digest}.tflite"
    if not path.exists():
        path.write_bytes(convert(spec))
    return path


def compare_random(seeds, folder):
    """Returns the number of faults."""
    pairs = {"flash": [], "ram": []}
    faults = exact = 0
    for seed in seeds:
        spec = random_network(seed)
        of_spec = convplan.check(spec, target=TARGET)
        if not of_spec.ok:
            print(f"{seed}: convplan refuses its spec: {of_spec.diagnostics[0].message}")
            continue
        path = converted(spec, folder)
        of_file = convplan.check(path, target=TARGET)
        if not starts(path, 200_000_000):
            print(f"{seed}: the runtime refuses its export")
            faults += 1
            continue
        totals = of_spec.plan.totals
        truth = {"flash": path.stat().st_size, "ram": arena_bytes(path, 200_000_000)}
        exact += of_file.plan.totals.ram_bytes == truth["ram"]
        faults += of_file.plan.totals.ram_bytes < truth["ram"] or not starts(path, totals.ram_bytes)
        truth["ram"] = least_to_start(path, truth["ram"])
        for figure, real in truth.items():
            pairs[figure].append((totals.figure(figure), real))
            if totals.figure(figure) < real:
                print(f"{seed}: {figure} is {totals.figure(figure):,}, but needs {real:,}")
                faults += 1
    print(f"files: ram is exact for {exact} of {len(pairs['ram'])}")
    for figure, found in pairs.items():
        ratios = [ours / real for ours, real in found]
        close = sum(ours <= 1.1 * real + SLACK[figure] for ours, real in found)
        print(
            f"specs: {figure} is {min(ratios):.3f} to {max(ratios):.3f} of the truth, "
            f"{statistics.median(ratios):.3f} in the median, "
            f"and within 10% + {SLACK[figure]:,} bytes for {close} of {len(found)}"
        )
    return faults


def allocate_drafts(folder):
    """Returns the number of drafts that do not fit."""
    faults = 0
    for shape, style, limits in BUDGETS:
        text = convplan.new(shape, 10, limits=limits, style=style, dtype="int8", target=TARGET)
        path = converted(tomllib.loads(text), folder)
        size = path.stat().st_size
        fits = size <= limits["flash"] and starts(path, limits["ram"])
        print(
            f"{style} draft: {size:,} of {limits['flash']:,} bytes of flash, "
            f"{arena_bytes(path):,} of {limits['ram']:,} of RAM; fits: {fits}"
        )
        faults += not fits
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many random networks")
    parser.add_argument("--keep", type=Path, help="a folder for the converted files")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        folder.mkdir(exist_ok=True)
        seeds = range(arguments.first, arguments.first + arguments.count)
        faults = allocate_drafts(folder) + compare_random(seeds, folder)
    print(f"faults: {faults}")
    return 1 if faults else 0


sys.exit(main())
