import pytest

from tests.docs import NEED_FRAMEWORKS, run_page

pytest.importorskip("torch")


@pytest.mark.parametrize("page", NEED_FRAMEWORKS)
def test_examples(page, convplan):
    run_page(page, convplan)
