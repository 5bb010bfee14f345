"""Changes to a graph, as advice in the words of PyTorch or Keras and as edits to the code."""

import ast
import math
from collections.abc import Iterable, Mapping, Sequence

from convplan.diagnostics import Edit
from convplan.geometry import Dims, Shape, one_or_all
from convplan.graph.nodes import Node
from convplan.layers.base import axis_position
from convplan.layers.sliding import Sliding
from convplan.lint import causes
from convplan.lint.changes import (
    Cause,
    Change,
    Insert,
    Remedy,
    Remove,
    Rewire,
    SetInput,
    SetKeys,
    Settings,
)
from convplan.lint.code.model import CodeModel, Suggestion
from convplan.lint.code.shared_lines import mends_without_harm
from convplan.lint.code.sources import Snippet
from convplan.lint.code.written import LayerInCode
from convplan.text import dims, listed

_LONGEST_CALL = 80
_NEEDS_NO_BRACKETS = ast.Name | ast.Call | ast.Attribute | ast.Subscript  # before a method
_OPENINGS = {
    Cause.SWAPPED_AXES: "the axes look swapped: ",
    Cause.WRONG_AXIS: "it acts along the wrong axis: ",
    Cause.MISSING_STRIDE: "a stride is missing: ",
    Cause.EXCESS_STRIDE: "the stride is taken twice: ",
    Cause.MISSING_UPSAMPLING: "an upsampling is missing: ",
    Cause.MISSING_PROJECTION: "project the shortcut: ",
    Cause.MISSING_PADDING: "padding is missing: ",
    Cause.MISSING_AXIS: "axes of size 1 are missing: ",
    Cause.WRONG_TENSOR: "the wrong tensor is read: ",
}


def permutation(order: Sequence[int]) -> str:
    """The method call that puts axes in this order."""
    moved = [axis for position, axis in enumerate(order) if axis != position]
    if len(moved) == 2:
        return f".transpose({min(moved)}, {max(moved)})"
    return f".permute({', '.join(map(str, order))})"


def as_product(sizes: Dims, old: Snippet | None) -> str:
    """A number of features, written as a product where the old one is."""
    sizes = tuple(size for size in sizes if size > 1)
    if old and isinstance(old.node, ast.BinOp) and old.is_literal and len(sizes) > 1:
        times = " * " if " " in old.text else "*"
        return times.join(map(str, sizes))
    return str(math.prod(sizes))


def set_keys(written: LayerInCode, values: Mapping[str, str], named: bool = False) -> Suggestion:
    """Advice to give a layer other arguments. With `named`, it says which layer is meant."""
    if written.edits_for(values) is not None:
        # The other layers of its line have the same fault only if they get the same input.
        axes = 2 if "batch_first" in values else None
        own = [x.dims[:axes] for x in written.node.input_shapes]
        for other in written.others_of_its_line():
            if other.input_shapes and [x.dims[:axes] for x in other.input_shapes] != own:
                return on_a_line_of_its_own(written, values)
    return _with_keys(written, values, named)


def on_a_line_of_its_own(written: LayerInCode, keys: Iterable[str]) -> Suggestion:
    parameters = listed(map(written.parameter, keys))
    return Suggestion(
        f"{written.label} needs another {parameters} than the other layers that its line makes; "
        "make it on a line of its own"
    )


def _with_keys(written: LayerInCode, values: Mapping[str, str], named: bool) -> Suggestion:
    edits = written.edits_for(values)
    call = written.defining_call
    pairs = listed(f"{written.parameter(key)}={text}" for key, text in values.items())
    if edits is not None and call:
        shown = call.with_edits(edits)
        if len(shown) > _LONGEST_CALL:
            return Suggestion(f"give {written.label} {pairs}", edits)
        if named:
            return Suggestion(f"write {shown} for {written.label}", edits)
        return Suggestion(f"write {shown}", edits)
    computed = [
        snippet.text
        for key in values
        if (snippet := written.argument(key)) and not snippet.is_literal
    ]
    if computed and written.others_of_its_line():
        return Suggestion(f"give {written.label} alone {pairs}, by way of {listed(computed)}")
    if computed:
        return Suggestion(f"give {written.label} {pairs} in place of {listed(computed)}")
    if written.module and not written.is_editable:
        replacement = _replacement(written, written.module.class_name, values, pairs)
        return Suggestion(f"replace {written.label} by {replacement}")
    return Suggestion(f"give {written.label} {pairs}")


def _replacement(written: LayerInCode, name: str, values: Mapping[str, str], pairs: str) -> str:
    """A layer to put in the place of a library's own, whose class has this name."""
    node = written.node
    if name == "Linear" and values.keys() == {"in_features"}:
        return f"nn.Linear({values['in_features']}, {causes.setting_of(node, 'units')})"
    if node.type != "conv" or not name.startswith("Conv") or values.keys() != {"in_channels"}:
        return f"a {name} with {pairs}"
    arguments = [values["in_channels"], str(causes.setting_of(node, "filters"))]
    usual = {"kernel": None, "stride": 1, "padding": 0, "dilation": 1, "groups": 1, "bias": True}
    for key, default in usual.items():
        if (value := causes.setting_of(node, key)) != default:
            arguments.append(f"{written.parameter(key)}={value!r}")
    return f"nn.{name}({', '.join(arguments)})"


def appended(written: LayerInCode, method: str) -> Suggestion:
    """Advice to call a method on the tensor that a layer is given, as in `x.flatten(1)`."""
    call = written.direct_call
    argument = call.argument(0) if call else None
    if call is None or argument is None or not _calls_only_this(written, call):
        return Suggestion(f"pass it x{method}")
    if not isinstance(argument.node, _NEEDS_NO_BRACKETS):
        edits = [argument.before("("), argument.after(f"){method}")]
    else:
        edits = [argument.after(method)]
    shown = call.with_edits(edits)
    if len(shown) > _LONGEST_CALL:
        return Suggestion(f"pass it x{method}", edits)
    return Suggestion(f"write {shown}", edits)


def _calls_only_this(written: LayerInCode, call: Snippet) -> bool:
    """False where the call is that of a container, in which other layers come first."""
    module = written.module
    return module is not None and call.callee == module.path.removesuffix(".0").rpartition(".")[2]


def put_before(written: LayerInCode, *layers: str) -> Suggestion:
    """Advice to put the framework's layers before one that stands in a list of layers."""
    made = written.constructor
    if made is None or not isinstance(made.node, ast.Call):
        package = "nn." if written.is_torch else "layers."
        return Suggestion(f"put {listed(package + layer for layer in layers)} before it")
    package = ast.unparse(made.node.func).removesuffix(made.callee)
    spelled = [package + layer for layer in layers]
    words = f"put {listed(spelled)} before it"
    outer = next(made.around(), None)
    is_listed = isinstance(outer, ast.List) or (
        isinstance(outer, ast.Call) and made.of(outer).callee == "Sequential"
    )
    if not is_listed:
        return Suggestion(words)
    return Suggestion(words, [made.before(", ".join(spelled) + ", ")])


def rewritten(snippet: Snippet, edits: list[Edit]) -> Suggestion:
    """Advice that shows some code as it reads after these edits."""
    return Suggestion(f"write {snippet.with_edits(edits)}", edits)


def both(first: Suggestion, second: Suggestion) -> Suggestion:
    """Two changes that belong together. Half of them would be no fix."""
    rest = second.words
    if "write " in first.words:
        rest = rest.removeprefix("write ")
    words = f"{first.words} and {rest}"
    if first.edits and second.edits:
        return Suggestion(words, [*first.edits, *second.edits])
    return Suggestion(words)


def opened(opening: str, suggestion: Suggestion) -> Suggestion:
    return suggestion._replace(words=opening + suggestion.words)


def word_remedy(model: CodeModel, remedy: Remedy, at: Node) -> Suggestion | None:
    """None for a remedy that code has no words for, or that would spoil another layer."""
    if remedy.cause is Cause.INPUT_SIZE:
        return Suggestion(f"use an input of {remedy.sizes}")
    if remedy.cause is not Cause.NEEDLESS and not mends_without_harm(model, remedy):
        return None
    parts: list[Suggestion] = []
    for change in remedy.changes:
        part = _word_change(model, remedy.cause, change, at)
        if part is None:
            return None
        if all(not part.edits or part.edits != other.edits for other in parts):
            parts.append(part)
    whole = parts[0]
    for part in parts[1:]:
        whole = both(whole, part)
    return opened(_OPENINGS.get(remedy.cause, ""), whole)


def _word_change(model: CodeModel, cause: Cause, change: Change, at: Node) -> Suggestion | None:
    if isinstance(change, SetKeys):
        return _word_keys(model, change, at)
    if isinstance(change, Insert):
        return _word_insertion(model, change)
    if isinstance(change, Rewire):
        old, new = change.node.inputs[change.position], change.source
        return Suggestion(
            f"take the {new.shape} output of {model.source_label(new)} "
            f"in place of that of {model.source_label(old)}"
        )
    if isinstance(change, Remove):
        return Suggestion(f"remove {model.written(change.node).label}")
    if cause is Cause.WRONG_SETTING:
        return _word_input_channels(model, change)
    if cause is Cause.SWAPPED_AXES:
        return _word_swapped_input(model, change)
    return None


def _word_swapped_input(model: CodeModel, change: SetInput) -> Suggestion:
    rank, channels = len(change.shape.dims), change.shape.channels
    if not model.is_torch:
        return Suggestion("Keras takes the channels last, so move them there")
    method = permutation([0, rank - 1, *range(1, rank - 1)])
    return Suggestion(f"pass x{method}, and make the first layer with in_channels={channels}")


def _word_input_channels(model: CodeModel, change: SetInput) -> Suggestion:
    old, new = change.tensor.shape, change.shape
    words = f"use an input of {new}"
    if model.is_torch and old and old.layout == "NCHW" and (old.channels, new.channels) == (1, 3):
        words += ", such as x.repeat(1, 3, 1, 1)"
    return Suggestion(words)


def _word_keys(model: CodeModel, change: SetKeys, at: Node) -> Suggestion | None:
    node, written = change.node, model.written(change.node)
    if change.values.keys() & {"type", "layout", "broadcast", "expect", "keep_dims"}:
        return None
    if node.output.is_stored:
        sizes = change.values["shape"]
        assert isinstance(sizes, tuple), "a table is given sizes"
        return Suggestion(f"make {node.name} {dims(sizes)}")
    if "shape" in change.values and model.is_torch:
        return _word_view(written, change.values["shape"])
    if "axis" in change.values and node.type not in ("concat", "split"):
        return None
    values = {key: _spelled(written, key, value) for key, value in change.values.items()}
    return _with_keys(written, values, named=node is not at)


def _spelled(written: LayerInCode, key: str, value: object) -> str:
    node, x = written.node, written.node.inputs[0].shape
    if key == "padding" and value == "same" and written.is_torch:
        kernel = getattr(node.layer, "kernel", 1)
        spans = [kernel] if isinstance(kernel, int) else list(kernel)
        if isinstance(node.layer, Sliding) and x:
            spans = [window.span for window in node.layer.windows(x)]
        is_strided = causes.setting_of(node, "stride") != 1 or not node.type.endswith("conv")
        if is_strided or all(span % 2 for span in spans):
            value = tuple((span - 1) // 2 for span in spans)
    elif key == "in_features" and isinstance(value, int):
        source = causes.last_map(node.inputs[0]).shape
        if source and source.sample.size == value:
            return as_product(source.sample.dims, written.argument(key))
    elif key == "axis" and isinstance(value, str | int) and x:
        value = axis_position(value, x)
    if isinstance(value, tuple):
        stays_a_tuple = key == "shape" or (key == "sizes" and len(value) != 1)
        if not stays_a_tuple:
            value = one_or_all(value)
    return f'"{value}"' if isinstance(value, str) else str(value)


def size_arguments(call: Snippet | None) -> list[Snippet]:
    """The sizes that a call of `view` or `reshape` is given."""
    if call is None or not isinstance(call.node, ast.Call):
        return []
    items: Sequence[ast.expr] = call.node.args
    if items and isinstance(items[-1], ast.Tuple | ast.List):
        items = items[-1].elts
    return [call.of(item) for item in items]


def _word_view(written: LayerInCode, sizes: object) -> Suggestion:
    assert isinstance(sizes, tuple), "a view is given sizes"
    call, old = written.own_call, written.node.kind.new_shape or ()
    arguments = size_arguments(call)
    if call and len(arguments) == len(sizes) == len(old):
        changed = [
            (snippet, new)
            for snippet, new, n in zip(arguments, sizes, old, strict=True)
            if new != n
        ]
        if all(snippet.is_literal for snippet, _ in changed):
            edits = [snippet.replaced(str(new)) for snippet, new in changed]
            return rewritten(call, edits)
    if x := written.node.inputs[0].shape:
        sizes = [size or x.dims[axis] for axis, size in enumerate(sizes)]  # 0 keeps a size
    return Suggestion(f"reshape it to ({', '.join(map(str, sizes))})")


def _word_insertion(model: CodeModel, change: Insert) -> Suggestion | None:
    node, written = change.node, model.written(change.node)
    tensor, layer = node.inputs[change.position], change.layers[0]
    x = tensor.shape
    if len(change.layers) > 1 or x is None:
        return None
    what = f"the {x} tensor"
    if layer["type"] == "conv":
        return Suggestion(f"pass {what} through {_projection(layer, x, model.is_torch)}")
    if change.like is not None and (other := node.inputs[change.like].shape):
        if layer["type"] == "crop":
            return Suggestion(f"crop {what} to {dims(other.spatial)} about its centre")
        resize = "layers.Resizing"
        if model.is_torch:
            resize = "F.interpolate(x, size=other.shape[2:])"
        return Suggestion(f"bring {what} to {dims(other.spatial)} with {resize}")
    if not model.is_torch:
        pool = f"GlobalAveragePooling{x.spatial_rank}D()"
        name = {"flatten": "Flatten()", "global_avg_pool": pool}.get(str(layer["type"]))
        return put_before(written, name) if name else None
    method = _as_method(layer, x)
    if method is None:
        return None
    if len(node.inputs) == 1:
        return appended(written, method)
    return on_operand(written, change.position, method)


def on_operand(written: LayerInCode, position: int, method: str) -> Suggestion:
    """Advice to call a method on one of the tensors that a sum, a product or a `cat` takes."""
    call, x = written.own_call, written.node.inputs[position].shape
    operands: Sequence[ast.expr] = []
    if call and isinstance(call.node, ast.BinOp):
        operands = [call.node.left, call.node.right]
    elif call and isinstance(call.node, ast.AugAssign):
        operands = [call.node.target, call.node.value]
    elif call and isinstance(call.node, ast.Call):
        operands = call.node.args
        if call.node.args and isinstance(call.node.args[0], ast.List | ast.Tuple):
            operands = call.node.args[0].elts
    if call is None or len(operands) != len(written.node.inputs):
        return Suggestion(f"write x{method} for the {x} tensor")
    operand = call.of(operands[position])
    if not isinstance(operand.node, _NEEDS_NO_BRACKETS):
        return Suggestion(f"write ({operand.text}){method}")
    return Suggestion(f"write {operand.text}{method}", [operand.after(method)])


def _projection(layer: Settings, x: Shape, is_torch: bool) -> str:
    if is_torch:
        call, keyword = f"nn.Conv{x.spatial_rank}d({x.channels}, {layer['filters']}, 1", "stride"
    else:
        call, keyword = f"layers.Conv{x.spatial_rank}D({layer['filters']}, 1", "strides"
    if "stride" in layer:
        call += f", {keyword}={layer['stride']}"
    return f"{call})"


def _as_method(layer: Settings, x: Shape) -> str | None:
    order, sizes = layer.get("order"), layer.get("shape")
    if layer["type"] == "flatten" or sizes == (0, -1):
        return ".flatten(1)"
    if layer["type"] == "view" and isinstance(sizes, tuple):
        indices = ["None" if size else ":" for size in sizes]
        return f"[{', '.join(indices)}]"
    if layer["type"] == "transpose" and isinstance(order, tuple):
        return permutation(order)
    if layer["type"] == "permute" and x.batched:
        if isinstance(order, tuple):
            return permutation([0, *(axis + 1 for axis in order)])
        return permutation([0, *(x.layout.index(letter) for letter in str(layer["layout"]))])
    return None
