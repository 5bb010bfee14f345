"""From what a caller passes to what the planner takes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, Protocol, TypedDict

from convplan.api.configuration import configuration_for
from convplan.api.models import ReadModel
from convplan.api.native import native
from convplan.api.overrides import check_overrides
from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.dtypes import NETWORK_DTYPES
from convplan.geometry import Dims
from convplan.graph.graph import Graph
from convplan.interop.files import is_model_file, read_model
from convplan.interop.inputs import GivenInputs
from convplan.interop.python_source import framework_of, is_python_file, is_python_source
from convplan.lint.linter import Policy, unknown_rules
from convplan.planner.expansion import Request
from convplan.spec.arguments import Sized, parse_limit, parse_shape
from convplan.spec.model import Spec, TargetName, Var
from convplan.spec.positions import locate
from convplan.spec.recognise import is_block_file
from convplan.spec.source import Source, read
from convplan.text import quoted
from convplan.values import Count, RuleNames, Text, ValueType, WrongValue, parse, word


class Model(Protocol):
    """A `torch.nn.Module` or a Keras model."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


SpecLike = str | os.PathLike[str] | Mapping[str, Any] | Source | ReadModel | Model
"""A path, `zoo:NAME`, `-` for standard input, a spec as a dictionary, `file.py:NAME` or a model."""
ShapeLike = str | int | Sequence[int]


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


NetworkDtype = Annotated[str, word(*NETWORK_DTYPES)]


def open_network(spec: SpecLike, options: Options) -> Source | ReadModel:
    """Read what the caller points at: a spec, or a model."""
    if isinstance(spec, Source | ReadModel):
        return spec
    if options.get("arguments") and not names_python(spec):
        raise CallError("only a class or function takes arguments, as in model.py:Net")
    if names_python(spec):
        from convplan.api.python_files import sole_target

        target = sole_target(str(spec), options)
        return open_python_model(target.source, target.options)
    if framework_of(spec):
        return open_python_model(spec, options)
    if options.get("train"):
        raise CallError("only a model in Python has a training mode, so leave out --train")
    if isinstance(spec, Mapping):
        return Source("", native(spec))
    if not isinstance(spec, str | os.PathLike):
        raise TypeError(f"expected a spec, a path or a model, not {type(spec).__name__}")
    path = os.fspath(spec)
    if is_model_file(path):
        given = given_inputs(options)
        return ReadModel.of(path, read_model(path, given), given.adds_batch_axis)
    return read(path)


def with_marked_choices(spec: object, options: Options) -> Options:
    """The caller's options, with the dtype, target and limits of a Python file's mark.

    `open_network` uses only what the mark says about building and calling the model.
    """
    if not names_python(spec):
        return options
    from convplan.api.python_files import sole_target

    marked = sole_target(str(spec), options).options
    return options | {
        "dtype": marked.get("dtype"),
        "target": marked.get("target"),
        "limits": marked.get("limits"),
    }


def names_python(spec: object) -> bool:
    """Whether it is `file.py`, `file.py:NAME` or `package.module:NAME`."""
    if not isinstance(spec, str | os.PathLike):
        return False
    return is_python_file(os.fspath(spec)) or is_python_source(os.fspath(spec))


def open_python_model(
    model: object,
    options: Options,
    name: str | None = None,
    texts: Mapping[str, str] = {},
    is_trial: bool = False,
) -> ReadModel:
    """Read a PyTorch or Keras model, or the one that the user's code builds.

    `texts` are run in place of the files at those paths. A trial prints nothing and keeps no file.
    """
    from convplan.api.python_models import InMemory, InProcess, PythonModel

    given, unguarded = given_inputs(options), bool(options.get("unguarded"))
    home: InMemory | InProcess
    if isinstance(model, str | os.PathLike):
        arguments = options.get("arguments") or {}
        home = InProcess(os.fspath(model), arguments, texts, unguarded=unguarded, is_trial=is_trial)
    else:
        home = InMemory(model, name, unguarded)
    return ReadModel.of_python(PythonModel(home, bool(options.get("train"))), given)


def refuse_limits_in_doubt(model: ReadModel, options: Options) -> None:
    """For work that makes a spec of a model. The spec would not know of the doubt."""
    if model.python and (warning := model.python.partly_run):
        policy = make_policy(options, model.path)
        if policy.limits or policy.ceilings:
            message = "the model may not be the one that the script builds, so it passes no limit"
            raise SpecError([warning, Diagnostic("over-limit", message, path=model.path)])


def load(spec: SpecLike, options: Options) -> Source:
    """As `open_network`, but a model is written down as a spec, for work that changes it."""
    if options.get("expect") is not None:
        raise CallError("expect goes with check and plan only")
    network = open_network(spec, options)
    if isinstance(network, Source):
        return assembled(network, options.get("variant"))
    from convplan.spec.describe import describe

    refuse_variant(options)
    refuse_limits_in_doubt(network, with_marked_choices(spec, options))
    return Source(network.path, describe(network.for_any_size()), is_sized=True)


def assembled(source: Source, variant: str | None) -> Source:
    """The spec with the blocks that it includes, and as one of its variants if one is named."""
    if "include" in source.data:
        from convplan.spec.includes import with_includes

        source = with_includes(source)
    if variant is not None and variant != source.variant:
        from convplan.spec.variants import with_variant

        with located(source):
            source = with_variant(source, argument("variant", variant, Text))
    return source


def refuse_variant(options: Options) -> None:
    if options.get("variant") is not None:
        raise CallError("a model has no variants; only a spec does")


def given_inputs(options: Options) -> GivenInputs:
    return GivenInputs(sizes=input_sizes(options), batch=batch_size(options))


def input_sizes(options: Options) -> dict[str | None, Sized]:
    given = options.get("input")
    if isinstance(given, Mapping):
        return {name: _input_size(shape) for name, shape in given.items()}
    return {} if given is None else {None: _input_size(given)}


def _input_size(given: object) -> Sized:
    """An example tensor stands for its shape. One with a single axis is a list of sizes."""
    shape = getattr(given, "shape", ())
    return parse_shape(native(list(shape) if len(shape) > 1 else given))


def expected_sizes(options: Options) -> Dims | None:
    expect = native(options.get("expect"))
    return None if expect is None else parse_shape(expect).dims


def batch_size(options: Options) -> int | None:
    batch = options.get("batch")
    return None if batch is None else int(argument("batch", batch, Count))


def chosen_dtype(options: Options) -> str | None:
    dtype = options.get("dtype")
    return None if dtype is None else str(argument("dtype", dtype, NetworkDtype))


def chosen_target(options: Options) -> str | None:
    target = options.get("target")
    return None if target is None else str(argument("target", target, TargetName))


def apply_choices(graph: Graph, options: Options) -> None:
    """Give a model's graph the caller's dtype and target."""
    graph.dtype = chosen_dtype(options) or graph.dtype
    graph.target = chosen_target(options)


def make_policy(options: Options, path: str = "") -> Policy:
    """What the caller asks, and the configuration that holds for the network at `path`."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    project, select = configuration_for(path), _rules(options.get("select", ()))
    return Policy(
        limits=parse_limits(options.get("limits")),
        select=(*project.select, *select),
        ignore=(*project.ignored_beside(select), *_rules(options.get("ignore", ()))),
        ceilings=project.ceilings,
        expect=expected_sizes(options),
    )


def make_request(source: Source, options: Options) -> Request:
    if is_block_file(source.main.data):
        message = "this is a file of blocks, with no input and no layers of its own"
        help = "include it in a spec, or write input and layers above the first [header]"
        raise SpecError([Diagnostic("missing-key", message, (), help)])
    policy = make_policy(options, source.path)
    sizes = {} if source.is_sized else input_sizes(options)
    batch = None if source.is_sized else batch_size(options)
    variables = {k: argument(k, v, Var) for k, v in (options.get("vars") or {}).items()}
    request = Request(
        spec=Spec(source.data),
        sizes=sizes,
        batch=batch,
        vars=variables,
        limits=policy.limits,
        expects=not sizes,
        select=policy.select,
        ignore=policy.ignore,
        dtype=chosen_dtype(options),
        target=chosen_target(options),
        ceilings=policy.ceilings,
    )
    check_overrides(request)
    if source.variant is not None:
        from convplan.api.variant_requests import variant_request

        return variant_request(request, source)
    return request


def parse_limits(given: Mapping[str, int | str] | None) -> dict[str, int]:
    """A caller's limits by figure, which may be spelled in several ways but limited only once."""
    limits: dict[str, int] = {}
    for spelling, value in native(given or {}).items():
        figure, amount = parse_limit(spelling, value)
        if limits.setdefault(figure, amount) != amount:
            raise CallError(f"the limit on {figure} is given twice; keep one")
    return limits


def _rules(names: Any) -> tuple[str, ...]:
    rules: tuple[str, ...] = argument("select and ignore", names, RuleNames)
    for found in unknown_rules([((), rules)]):
        raise CallError(f"{found.message}; {found.help}")
    return rules


def argument(name: str, value: Any, value_type: ValueType) -> Any:
    """Check a caller's value as a spec's would be checked."""
    try:
        return parse(value_type, native(value))
    except WrongValue as error:
        raise CallError(f"{name} must be {error.expected}, not {quoted(value)}") from None


@contextmanager
def located(source: Source) -> Iterator[None]:
    """Give the findings of a SpecError their file, line and column."""
    try:
        yield
    except SpecError as error:
        raise SpecError(locate(error.diagnostics, source)) from None
