"""A shape calculator, linter and planner for neural networks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from convplan.version import __version__ as __version__

if TYPE_CHECKING:
    from convplan.api.calculating import calc as calc
    from convplan.api.exporting import export as export
    from convplan.api.fixing import fix as fix
    from convplan.api.history import diff_base as diff_base
    from convplan.api.importing import from_keras as from_keras
    from convplan.api.importing import from_torch as from_torch
    from convplan.api.importing import import_model as import_model
    from convplan.api.planning import check as check
    from convplan.api.planning import plan as plan
    from convplan.api.planning import zoo as zoo
    from convplan.api.running import run as run
    from convplan.api.solving import new as new
    from convplan.api.solving import solve_batch as solve_batch
    from convplan.api.solving import solve_fit as solve_fit
    from convplan.api.solving import solve_input as solve_input
    from convplan.api.solving import solve_layer as solve_layer
    from convplan.api.viewing import diff as diff
    from convplan.api.viewing import draw as draw
    from convplan.api.viewing import html_report as html_report
    from convplan.checks.checked import Checked as Checked
    from convplan.checks.drafts import Fixed as Fixed
    from convplan.diagnostics import CallError as CallError
    from convplan.diagnostics import Diagnostic as Diagnostic
    from convplan.diagnostics import SpecError as SpecError
    from convplan.differences.project import ProjectDiff as ProjectDiff
    from convplan.differences.result import Diff as Diff
    from convplan.executor.run import Run as Run
    from convplan.planner.plan import Plan as Plan
    from convplan.spec.schema import schema as schema

# Each name is imported on first use, so that no command pays for another's dependencies.
_MODULES = {
    "api.calculating": ("calc",),
    "checks.checked": ("Checked",),
    "api.planning": ("check", "plan", "zoo"),
    "api.fixing": ("fix",),
    "checks.drafts": ("Fixed",),
    "api.running": ("run",),
    "executor.run": ("Run",),
    "api.importing": ("from_keras", "from_torch", "import_model"),
    "api.exporting": ("export",),
    "api.history": ("diff_base",),
    "differences.project": ("ProjectDiff",),
    "differences.result": ("Diff",),
    "api.viewing": ("diff", "draw", "html_report"),
    "api.solving": ("new", "solve_batch", "solve_fit", "solve_input", "solve_layer"),
    "planner.plan": ("Plan",),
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
