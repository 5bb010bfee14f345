from pathlib import Path

import pytest

MODEL = """\
from torch import nn

# convplan: --input 1x4 --limit params=1M
def build():
    return nn.Linear(4, 2)
"""


@pytest.mark.parametrize("source", [["model.py"], ["model.py:build", "--input", "1x4"]])
@pytest.mark.parametrize(
    ("configuration", "status"),
    [("limits.params = 10", 0), ("limits.params = 9", 1), ("python = true", 1)],
)
def test_it_holds_for_a_model_in_python_whatever_its_mark_says(
    convplan, source, configuration, status
):
    Path("model.py").write_text(MODEL)
    Path("convplan.toml").write_text(configuration)
    assert convplan("check", *source).exit_code == status
