"""Specs that are awkward to draw."""

from tests.helpers import chain

MARKUP = ["<script>alert(1)</script>", "a & b", 'say "hi"', "</title><b>", "back\\N", "]]>"]
NAMED_IN_MARKUP = {
    "name": "</title><script>alert(2)</script>",
    "description": "<img src=x onerror=alert(3)>",
    "input": {"shape": [8, 8, 3], "layout": "HWC"},
    "layers": [{"type": "conv", "name": n, "filters": 4, "kernel": 1, "repeat": 2} for n in MARKUP],
}

_WIDE, _CYRILLIC = "W" * 80, "ЖЩШЮ" * 6
MANY_ENDS = {
    "inputs": {
        "画像入力": {"shape": [64, 256, 3], "layout": "HWC"},
        "audio": {"shape": [16000, 1], "layout": "LC"},
        "meta": {"shape": [12], "layout": "C"},
    },
    "outputs": ["side", "all", "both"],
    "layers": [
        {"type": "conv", "name": "畳み込み層その一", "filters": 16, "kernel": [3, 5], "stride": 2},
        {"type": "conv", "name": "side", "filters": 2, "kernel": 1},
        {"type": "global_avg_pool", "name": _WIDE, "from": "畳み込み層その一"},
        {"type": "conv", "name": "طبقة الالتفاف", "from": "audio", "filters": 8, "kernel": 80},
        {"type": "global_max_pool", "name": _CYRILLIC},
        {"type": "concat", "name": "all", "from": [_WIDE, _CYRILLIC, "meta"]},
        {"type": "concat", "name": "both", "from": [_WIDE, _CYRILLIC]},
    ],
}

TOO_SMALL = chain("8x8x3:HWC conv:4,k=5 conv:4,k=5 flatten dense:2")

WARNED_IN_A_BLOCK = {
    "input": {"shape": [8], "layout": "C"},
    "layers": [{"type": "classifier", "name": "head"}],
    "blocks": {"classifier": {"layers": [{"type": "dense", "units": 1, "activation": "softmax"}]}},
}


def densely_connected(count):
    """Each concat reads every layer before it."""
    layers, names = [], ["input"]
    for n in range(count):
        names.append(f"new{n}")
        layers.append({"type": "conv", "name": names[-1], "filters": 2, "kernel": 1})
        layers.append({"type": "concat", "from": list(names)})
    return {"input": {"shape": [8, 8, 3], "layout": "HWC"}, "layers": layers}
