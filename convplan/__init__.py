"""A shape calculator, linter and planner for convolutional networks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from convplan.api.planning import Checked as Checked
    from convplan.api.planning import Plan as Plan
    from convplan.api.planning import calc as calc
    from convplan.api.planning import check as check
    from convplan.api.planning import plan as plan
    from convplan.api.planning import zoo as zoo
    from convplan.diagnostics import CallError as CallError
    from convplan.diagnostics import Diagnostic as Diagnostic
    from convplan.diagnostics import SpecError as SpecError

# Each name is imported on first use, so that no command pays for another's dependencies.
_MODULES = {
    "api.planning": ("Checked", "Plan", "calc", "check", "plan", "zoo"),
    "api.running": ("Run", "run"),
    "api.importing": ("from_keras", "from_torch", "import_model"),
    "api.exporting": ("export",),
    "api.viewing": ("diff", "draw", "html_report"),
    "api.solving": ("new", "solve_fit", "solve_input", "solve_layer"),
    "spec.schema": ("schema",),
    "diagnostics": ("CallError", "Diagnostic", "SpecError"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'convplan' has no attribute {name!r}")
        return getattr(import_module(f"convplan.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
