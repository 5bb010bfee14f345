import sys
from pathlib import Path

import pytest

from convplan import CallError
from convplan.network.marks import read_marks


def test_marks_belong_to_the_definition_below():
    text = (
        '"""\n# convplan: --input 1x1\n"""\n'
        "# convplan: --input 2x3 --arg depth=4  # the small one\n"
        "#convplan: --input a=1x2 --input b=1x3 --train\n"
        "@register(\n    name='net',\n)\nclass Net:\n    x = 1  # convplan: ignore all\n"
    )
    first, second = read_marks("a.py", text)
    assert (first.name, first.line, first.choices.arguments) == ("Net", 4, {"depth": 4})
    assert {name: size.dims for name, size in second.choices.sizes.items()} == {
        "a": (1, 2),
        "b": (1, 3),
    }
    assert second.choices.train


@pytest.mark.parametrize(
    "text",
    [
        "# convplan: --inptu 2x3\nclass Net: ...\n",
        "# convplan: --input '2x3\nclass Net: ...\n",
        "# convplan: --input 2x3 --dtype float16 --dtype int8\nclass Net: ...\n",
        "# convplan: --input 2x3 --batch 0\nclass Net: ...\n",
        "# convplan: --fix\nclass Net: ...\n",
        "# convplan: --input 2x3\nimport torch\n",
    ],
)
def test_a_wrong_mark_is_refused_with_its_line(text):
    with pytest.raises(CallError, match=r"a\.py:1: "):
        read_marks("a.py", text)


def test_without_pytorch_the_message_says_how_to_install_it(convplan, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr("convplan.readers.extras.find_spec", lambda package: None)
    Path("a.py").write_text("import torch\nclass Net(torch.nn.Module): ...\n", encoding="utf-8")
    result = convplan("check", "a.py", "--input", "1x4")
    assert (result.exit_code, "pip install torch" in result.output) == (2, True)
