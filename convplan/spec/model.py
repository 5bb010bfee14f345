"""The models of a spec's outer structure. Its layers are validated as they are expanded."""

import keyword
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from convplan.diagnostics import Diagnostic, Location, SpecError
from convplan.dtypes import NETWORK_DTYPES
from convplan.geometry import MAX_SIZE
from convplan.graph.tape import Training
from convplan.spec.source import MAX_NESTING, Document
from convplan.targets import DEVICE_FIGURES, TARGETS
from convplan.text import listed, nearest, quoted
from convplan.units import parse_amount
from convplan.values import (
    ONE_OR_MORE,
    AnyLayout,
    AnyShape,
    Dtype,
    Flag,
    ListOf,
    MaybeName,
    Model,
    Name,
    Names,
    Natural,
    Number,
    Pattern,
    RuleNames,
    Takes,
    Text,
    WrongValue,
    keys_of,
    parse,
    plain_int,
    validate,
    word,
    wrong_value,
)

IDEAL_MEMORY = ("weight_memory", "activation_memory")
IN_BYTES = (*IDEAL_MEMORY, "training_memory", *DEVICE_FIGURES)
FIGURES = (
    "params", "macs", "flops", *IDEAL_MEMORY, "training_memory", "receptive_field", *DEVICE_FIGURES,
)  # fmt: skip
OptimizerName = Annotated[str, word("adam", "momentum", "sgd", adamw="adam")]
FrozenNames = Annotated[tuple[str, ...], ONE_OR_MORE, Takes('a list of names, such as ["stem"]')]
TargetName = Annotated[str, word(*TARGETS, **{name.replace("-", "_"): name for name in TARGETS})]


def _mapping_as_dict(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else value


def _tuple_as_list(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _parse_items(items: list[Any], depth: int = 1) -> list[Any]:
    """The items of a var that is a list. A recursive type could not limit their nesting."""
    if items and depth > MAX_NESTING:
        raise WrongValue(f"nested at most {MAX_NESTING} deep")
    parsed = []
    for item in items:
        if isinstance(item, list | tuple):
            parsed.append(_parse_items(list(item), depth + 1))
        else:
            parsed.append(parse(Var, item))
    return parsed


Table = Annotated[
    Document, BeforeValidator(_mapping_as_dict), Takes("a table, such as { key = value }")
]
Layers = Annotated[
    list[Any],
    Field(min_length=1),
    BeforeValidator(_tuple_as_list),
    Takes('a list of layers, such as [{ type = "relu" }]'),
]
_VarInteger = Annotated[int, Field(ge=-MAX_SIZE, le=MAX_SIZE)]
_VarList = Annotated[list[Any], AfterValidator(_parse_items), BeforeValidator(_tuple_as_list)]
Var = Annotated[
    bool | str | _VarInteger | Number | _VarList,
    BeforeValidator(plain_int),
    Takes("a number, true or false, text or a list"),
]


Includes = Annotated[
    tuple[str, ...], ONE_OR_MORE, Takes('a list of files, such as ["blocks.toml", "zoo:resnet50"]')
]
_Lender = Annotated[
    Name | dict[str, Name], Takes('a name in quotes, or a table such as { kernel = "NAME" }')
]
_Conditions = Annotated[
    ListOf[Annotated[str, Field(pattern=r"^\$\{[\s\S]*\}$")]],
    Takes("a list of expressions, such as [\"${shape('input')[2] % 8 == 0}\"]"),
]


class Wiring(Model):
    """The keys of every layer. Each is read at its own moment, as its expression may need."""

    type: Name
    name: MaybeName = None
    sources: Names = Field(default=(), alias="from")
    expect: Pattern | None = None
    repeat: Natural | None = None
    when: Flag = True
    weights_from: _Lender | None = None
    ignore: RuleNames = ()


WIRING = keys_of(Wiring)


class Input(Model):
    shape: AnyShape
    layout: AnyLayout
    dtype: Dtype | None = None


class Block(Model):
    description: Text = ""
    inputs: Names = ("input",)
    vars: Table = Field(default_factory=dict)
    layers: Layers
    outputs: Names = ()


class BlockFile(Model):
    """A file with no network of its own, for specs to include."""

    name: MaybeName = None
    description: Text = ""
    include: Includes = ()
    vars: Table = Field(default_factory=dict)
    blocks: Table = Field(default_factory=dict)


class Variant(Model):
    description: Text = ""
    vars: Table = Field(default_factory=dict)
    input: Annotated[Table | str, Takes("a table, such as { shape = [3, 64, 64] }")] | None = None
    inputs: Table = Field(default_factory=dict)
    limits: Table = Field(default_factory=dict)


class TrainingTable(Model):
    optimizer: OptimizerName = "adam"
    amp: Flag = False
    frozen: FrozenNames = ()


class Network(Model):
    name: MaybeName = None
    description: Text = ""
    dtype: Annotated[str, word(*NETWORK_DTYPES)] = "float32"
    target: TargetName | None = None
    input: Table | None = None
    inputs: Table = Field(default_factory=dict)
    vars: Table = Field(default_factory=dict)
    layers: Layers
    outputs: Names = ()
    unused_params: Natural = 0
    conditions: _Conditions = ()
    fixed_input: Flag = False
    include: Includes = ()
    blocks: Table = Field(default_factory=dict)
    variants: Table = Field(default_factory=dict)
    limits: Table = Field(default_factory=dict)
    training: Table = Field(default_factory=dict)
    select: RuleNames = ()
    ignore: RuleNames = ()


class Spec:
    """A network whose structure is sound enough to expand, and the faults found on the way."""

    def __init__(self, data: Document) -> None:
        self.data = data
        self.faults: list[Diagnostic] = []
        self.network = self._network()
        self.blocks = self._blocks()
        self._block_names = {name.lower(): name for name in self.blocks}
        self.limits, wrong_limits = read_limits(self.network.limits, ("limits",))
        self.faults += wrong_limits
        self.training = self._training()
        self._check_vars(self.network.vars, ())

    def _fail(self, *found: Diagnostic) -> SpecError:
        return SpecError([*self.faults, *found])

    def _network(self) -> Network:
        _refuse_misplaced(self.data)
        try:
            return validate(Network, self.data, (), "the spec")
        except SpecError as error:
            self.faults += error.diagnostics
        # Go on to the layers, unless they would all fail for want of what is wrong here.
        wrong = {str(fault.location[0]) if fault.location else "layers" for fault in self.faults}
        meant = {nearest(key, Network.model_fields) for key in wrong}
        rest = {k: v for k, v in self.data.items() if k in Network.model_fields and k not in wrong}
        if (meant - rest.keys()) & {"layers", "input", "inputs", "vars", "blocks"}:
            raise self._fail()
        return Network.model_validate(rest)

    def _training(self) -> Training:
        if not self.network.training:
            return Training()
        try:
            table = validate(TrainingTable, self.network.training, ("training",), "[training]")
        except SpecError as error:
            self.faults += error.diagnostics
            return Training()
        return Training(table.optimizer, table.amp, table.frozen)

    def block_named(self, spelling: str) -> str | None:
        if spelling in self.blocks:
            return spelling
        return self._block_names.get(spelling.lower())

    def _blocks(self) -> dict[str, Block]:
        blocks = {}
        found: list[Diagnostic] = []
        for name, raw in self.network.blocks.items():
            at = ("blocks", name)
            try:
                blocks[name] = validate(Block, table_at(raw, at), at, f'the block "{name}"')
            except SpecError as error:
                found += error.diagnostics
        if found:
            raise self._fail(*found)
        for name, block in blocks.items():
            self._check_vars(block.vars, ("blocks", name))
        return blocks

    def _check_vars(self, variables: Document, owner: Location) -> None:
        for name, value in variables.items():
            at = (*owner, "vars", name)
            if name in WIRING:
                message = f'a var can\'t be named "{name}": that is a key of every layer'
            elif not name.isidentifier() or keyword.iskeyword(name):
                message = f'a var can\'t be named "{name}": no expression could mention it'
            else:
                try:
                    parse(Var, value)
                except WrongValue as error:
                    raise self._fail(wrong_value(name, value, error, at)) from None
                continue
            help = "rename it, with letters, digits and _"
            raise self._fail(Diagnostic("bad-name", message, at, help, on_key=True))


def read_limits(table: Document, at: Location) -> tuple[dict[str, int], list[Diagnostic]]:
    """The sound limits of a table by figure, and the faults of the others."""
    limits, faults = {}, []
    for figure, raw in table.items():
        if figure.lower() not in FIGURES:
            message, help = f'there is no figure "{figure}"', f"the figures are {listed(FIGURES)}"
            faults.append(Diagnostic("unknown-key", message, (*at, figure), help, on_key=True))
            continue
        try:
            limits[figure.lower()] = limit_amount(figure.lower(), raw)
        except ValueError as error:
            message = f"the limit on {figure} must be {error}, not {quoted(raw)}"
            faults.append(Diagnostic("wrong-value", message, (*at, figure)))
    return limits, faults


def limit_amount(figure: str, raw: object) -> int:
    """A limit as a number. Raises ValueError, which says what is expected."""
    if not isinstance(raw, str):
        raw = quoted(raw).replace("e+", "e")
    return parse_amount(raw, in_bytes=figure in IN_BYTES)


def table_at(raw: Any, at: Location) -> Document:
    try:
        return dict(parse(Table, raw))
    except WrongValue as error:
        raise SpecError([wrong_value(str(at[-1]), raw, error, at)]) from None


def misplaced_layers(data: Document) -> Location | None:
    """In TOML, a key below a `[header]` belongs to that table, which surprises everyone once."""
    tables: list[tuple[Location, Any]] = [((key,), value) for key, value in data.items()]
    if isinstance(data.get("inputs"), dict):
        tables += [(("inputs", key), value) for key, value in data["inputs"].items()]
    for at, table in tables:
        if not isinstance(table, dict):
            continue
        layers = table.get("layers")
        if isinstance(layers, list) and any(isinstance(x, dict) and "type" in x for x in layers):
            return at
    return None


def _refuse_misplaced(data: Document) -> None:
    if "layers" in data:
        return
    if at := misplaced_layers(data):
        header = f"[{'.'.join(map(str, at))}]"
        message = f"layers stands below the {header} header, so TOML makes it part of that table"
        help = "move layers = [...] above the first [header], or write [[layers]] tables"
        raise SpecError([Diagnostic("misplaced-key", message, (*at, "layers"), help, on_key=True)])
    if isinstance(data.get("blocks"), dict) and data["blocks"]:
        name = next(reversed(data["blocks"]))
        message = (
            f"the spec has no layers of its own: those below [blocks.{name}] belong to that block"
        )
        help = "write the network's layers = [...] above the first [header]"
        raise SpecError([Diagnostic("misplaced-key", message, ("blocks", name), help, on_key=True)])
