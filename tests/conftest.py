import os
from contextlib import suppress

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from convplan.cli import cli

os.environ.setdefault("KERAS_BACKEND", "torch")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws from the constants in whichever of our modules are imported, so a test's
# examples would depend on the tests that ran before it. It has no setting against that.
with suppress(ImportError):  # older releases draw no constants
    from hypothesis.internal.conjecture import providers

    providers.is_local_module_file = lambda path: False


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def convplan(tmp_path, monkeypatch):
    """Run the command in an empty folder. An exception fails the test, as a traceback should."""
    monkeypatch.chdir(tmp_path)

    def invoke(*args, **kwargs):
        return CliRunner().invoke(cli, list(map(str, args)), catch_exceptions=False, **kwargs)

    return invoke
