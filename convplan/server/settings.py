"""The editor's initialisation options."""

from collections.abc import Callable

from pydantic import Field

from convplan.diagnostics import SpecError
from convplan.values import Flag, Model, Positive, validate


class Settings(Model):
    python: Flag = False
    time_limit: Positive = Field(default=15, alias="timeLimit")  # seconds for one Python file


def read_settings(options: object, warn: Callable[[str], None]) -> Settings:
    """An option that is wrong is reported, and keeps its default."""
    given = dict(options) if isinstance(options, dict) else {}
    try:
        return validate(Settings, given, (), "initializationOptions")
    except SpecError as error:
        for found in error.diagnostics:
            warn("; ".join(filter(None, [found.message, found.help])))
            del given[found.location[0]]
    return Settings.model_validate(given)
