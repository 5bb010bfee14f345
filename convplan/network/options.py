"""A caller's options: as they are given, and once they have been checked."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypedDict

from convplan.diagnostics import CallError
from convplan.dtypes import NETWORK_DTYPES
from convplan.geometry import Dims
from convplan.lint.context import Policy
from convplan.lint.rules import unknown_rules
from convplan.network.configuration import configuration_for, sound_configuration_for
from convplan.network.native import native
from convplan.planner.limits import binding_ceilings
from convplan.readers.inputs import GivenInputs
from convplan.spec.arguments import Sized, parse_limit, parse_shape
from convplan.spec.model import FrozenNames, OptimizerName, TargetName, Var
from convplan.text import quoted
from convplan.values import Count, Flag, RuleNames, Text, ValueType, WrongValue, parse, word

ShapeLike = str | int | Sequence[int]
NetworkDtype = Annotated[str, word(*NETWORK_DTYPES)]


class Options(TypedDict, total=False):
    """The changes that every function which reads a spec accepts."""

    input: ShapeLike | Mapping[str, ShapeLike] | None
    batch: int | None
    dtype: str | None
    target: str | None
    arguments: Mapping[str, Any] | None
    variant: str | None
    vars: Mapping[str, Any] | None
    limits: Mapping[str, int | str] | None
    select: Sequence[str]
    ignore: Sequence[str]
    expect: ShapeLike | None
    train: bool
    unguarded: bool
    optimizer: str | None
    amp: bool | None
    freeze: Sequence[str]
    args: Sequence[Any] | None
    kwargs: Mapping[str, Any] | None
    argv: Sequence[str]


class Choices(NamedTuple):
    """Options that have been checked, be they from the command line, a mark or Python."""

    sizes: Mapping[str | None, Sized] = {}  # by input; None is the sole one
    batch: int | None = None
    dtype: str | None = None
    target: str | None = None
    arguments: Mapping[str, Any] = {}
    variant: str | None = None
    vars: Mapping[str, Any] = {}
    limits: Mapping[str, int] = {}
    marked_limits: Mapping[str, int] = {}  # a mark's, which stand where a spec has its own
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    expect: Dims | None = None
    train: bool = False
    unguarded: bool = False
    optimizer: str | None = None
    amp: bool | None = None
    freeze: tuple[str, ...] = ()
    real_inputs: tuple[Sequence[Any], Mapping[str, Any]] | None = None  # `args` and `kwargs`
    argv: tuple[str, ...] = ()

    @classmethod
    def of(cls, options: Options) -> "Choices":
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        variables = options.get("vars") or {}
        return cls(
            sizes=_input_sizes(options.get("input")),
            batch=optional_argument("batch", options.get("batch"), Count),
            dtype=optional_argument("dtype", options.get("dtype"), NetworkDtype),
            target=optional_argument("target", options.get("target"), TargetName),
            arguments=options.get("arguments") or {},
            variant=optional_argument("variant", options.get("variant"), Text),
            vars={name: argument(name, value, Var) for name, value in variables.items()},
            limits=parse_limits(options.get("limits")),
            select=_rules(options.get("select", ())),
            ignore=_rules(options.get("ignore", ())),
            expect=_expected_sizes(options.get("expect")),
            train=bool(options.get("train")),
            unguarded=bool(options.get("unguarded")),
            optimizer=optional_argument("optimizer", options.get("optimizer"), OptimizerName),
            amp=optional_argument("amp", options.get("amp"), Flag),
            freeze=optional_argument("freeze", options.get("freeze") or None, FrozenNames) or (),
            real_inputs=_real_inputs(options),
            argv=_script_arguments(options.get("argv", ())),
        )

    def over(self, marked: "Choices") -> "Choices":
        """With a mark's choices wherever these say nothing."""
        return self._replace(
            sizes=marked.sizes,
            batch=self.batch or marked.batch,
            dtype=self.dtype or marked.dtype,
            target=self.target or marked.target,
            arguments={**marked.arguments, **self.arguments},
            marked_limits=marked.limits,
            select=(*marked.select, *self.select),
            ignore=(*marked.ignore, *self.ignore),
            expect=self.expect or marked.expect,
            train=self.train or marked.train,
            optimizer=self.optimizer or marked.optimizer,
            amp=marked.amp if self.amp is None else self.amp,
            freeze=(*marked.freeze, *self.freeze),
        )

    @property
    def inputs(self) -> GivenInputs:
        return GivenInputs(self.sizes, self.batch)

    @property
    def gives_inputs(self) -> bool:
        return bool(self.sizes) or self.real_inputs is not None

    def reads_in_training(self, path: str) -> bool:
        """Whether the model at `path` is read in training mode."""
        limited = {*self.limits, *self.marked_limits, *sound_configuration_for(path).ceilings}
        return self.train or "training_memory" in limited

    def policy(self, path: str) -> Policy:
        """What these ask, with the configuration that holds for the network at `path`."""
        project = configuration_for(path)
        stricter = binding_ceilings(project.ceilings, self.marked_limits, {})
        marked = {figure: n for figure, n in self.marked_limits.items() if figure not in stricter}
        return Policy(
            limits={**marked, **self.limits},
            select=(*project.select, *self.select),
            ignore=(*project.ignored_beside(self.select), *self.ignore),
            ceilings=project.ceilings,
            expect=self.expect,
        )


def argument(name: str, value: Any, value_type: ValueType) -> Any:
    """Check a caller's value as a spec's would be checked."""
    try:
        return parse(value_type, native(value))
    except WrongValue as error:
        raise CallError(f"{name} must be {error.expected}, not {quoted(value)}") from None


def optional_argument(name: str, value: Any, value_type: ValueType) -> Any:
    if value is None:
        return None
    return argument(name, value, value_type)


def parse_limits(given: Mapping[str, int | str] | None) -> dict[str, int]:
    """A caller's limits by figure, which may be spelled in several ways but limited only once."""
    limits: dict[str, int] = {}
    for spelling, value in native(given or {}).items():
        figure, amount = parse_limit(spelling, value)
        if limits.setdefault(figure, amount) != amount:
            raise CallError(f"the limit on {figure} is given twice; keep one")
    return limits


def _real_inputs(options: Options) -> tuple[Sequence[Any], Mapping[str, Any]] | None:
    args, kwargs = options.get("args"), options.get("kwargs")
    if args is None and kwargs is None:
        return None
    if options.get("input") is not None:
        raise CallError("args and kwargs take the place of input; give only one of the two")
    if not isinstance(args, tuple | list | None):
        raise CallError("args must be a tuple, as in args=(x,)")
    if not isinstance(kwargs, Mapping | None):
        raise CallError('kwargs must be a dictionary, as in kwargs={"mask": mask}')
    return tuple(args or ()), dict(kwargs or {})


def _script_arguments(words: Sequence[str]) -> tuple[str, ...]:
    if isinstance(words, str):
        raise CallError('argv must be a list of words, as in argv=["--data", "fake"]')
    return tuple(map(str, words))


def _input_sizes(given: object) -> dict[str | None, Sized]:
    if given is None:
        return {}
    if isinstance(given, Mapping):
        return {name: _input_size(shape) for name, shape in given.items()}
    return {None: _input_size(given)}


def _input_size(given: object) -> Sized:
    """An example tensor stands for its shape. One with a single axis is a list of sizes."""
    shape = getattr(given, "shape", ())
    if len(shape) > 1:
        given = list(shape)
    return parse_shape(native(given))


def _expected_sizes(given: object) -> Dims | None:
    if given is None:
        return None
    return parse_shape(native(given)).dims


def _rules(names: Any) -> tuple[str, ...]:
    rules: tuple[str, ...] = argument("select and ignore", names, RuleNames)
    for found in unknown_rules([((), rules)]):
        raise CallError(f"{found.message}; {found.help}")
    return rules
