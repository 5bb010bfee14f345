"""A layer as the user's code writes it: its name, where it is made and called, its arguments."""

import ast
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

from convplan.diagnostics import Edit, Related
from convplan.graph.code import NO_CALLS, CodeOrigin, Part, is_framework_file, is_users_file
from convplan.graph.nodes import Node, Role
from convplan.lint.code.sources import Function, Snippet, Sources

_PARAMETERS = {
    "in_channels": (
        "in_channels", "num_features", "num_channels", "input_size", "embed_dim", "d_model",
    ),
    "filters": ("out_channels", "filters"),
    "units": ("out_features", "hidden_size", "units"),
    "kernel": ("kernel_size", "pool_size"),
    "stride": ("stride", "strides"),
    "groups": ("groups", "num_groups"),
    "heads": ("num_heads", "nhead"),
    "sizes": ("normalized_shape",),
    "dim": ("embedding_dim", "output_dim"),
    "axis": ("dim", "axis"),
    "bias": ("bias", "use_bias"),
    "scale": ("scale_factor", "upscale_factor", "size"),
    "shape": ("shape", "target_shape"),
}  # fmt: skip
"""What the frameworks call the keys of layers."""
_OPERATORS = {
    "add": "the sum", "radd": "the sum", "sub": "the difference", "rsub": "the difference",
    "mul": "the product", "rmul": "the product", "div": "the quotient", "truediv": "the quotient",
    "matmul": "the matrix product", "getitem": "the index", "setitem": "the assignment",
}  # fmt: skip
_CONTAINERS = ("Sequential", "ModuleList")
Line = tuple[ast.AST, str]
"""The call in the code that makes a layer, and the kind of that layer."""


def made_at(part: Part, sources: Sources) -> Snippet | None:
    """The call in the user's code that made a module, or the nearest one that led to it."""
    if part.made.users:
        return sources.at(part.made.users[0])
    if part.made.places or part.parent is None:
        return None
    # It was made before convplan was called, or is a copy. Its owner's source may tell.
    name = part.path.removeprefix(part.parent.path).lstrip(".").partition(".")[0]
    if assigned := assignment(part.parent, name, sources):
        return assigned
    outer = made_at(part.parent, sources)
    if outer and outer.callee in _CONTAINERS and name.isdigit():
        return _item(outer, int(name)) or outer
    if outer and part.class_name.startswith("Transformer"):
        # PyTorch's encoders and decoders hold copies of the layer that they are given.
        nodes = ast.walk(outer.function or outer.file.tree)
        calls = [outer.of(node) for node in nodes if isinstance(node, ast.Call)]
        originals = [call for call in calls if call.callee == part.class_name]
        if len(originals) == 1:
            return originals[0]
    return outer


def _item(container: Snippet, index: int) -> Snippet | None:
    first = container.argument(0)
    if first and isinstance(first.node, ast.List):
        items = first.node.elts
        is_plain = index < len(items) and not any(isinstance(x, ast.Starred) for x in items)
        return first.of(items[index]) if is_plain else None
    return container.argument(index)


def assignment(owner: Part, attribute: str, sources: Sources) -> Snippet | None:
    """What a module's constructor, if it is the user's, assigns to `self.attribute`."""
    if owner.constructor is None or not is_users_file(owner.constructor.file):
        return None
    file, line = sources.file(owner.constructor.file), owner.constructor.line
    functions = (node for node in ast.walk(file.tree) if isinstance(node, Function))
    init = next((f for f in functions if line <= f.lineno <= line + len(f.decorator_list)), None)
    if init is None:
        return None
    last = None
    for node in ast.walk(init):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if f"self.{attribute}" in map(ast.unparse, targets):
                last = Snippet(file, node.value)
    return last


def has_users_constructor(part: Part) -> bool:
    return part.constructor is not None and is_users_file(part.constructor.file)


def label_of(part: Part) -> str:
    """`fc1`, or `features.3 (Conv2d)` where the path alone says little."""
    if not part.path:
        return part.class_name
    if not part.path.rpartition(".")[2].isdigit():
        return part.path
    if part.path[0].isdigit():
        return f"layer {part.path} ({part.class_name})"
    return f"{part.path} ({part.class_name})"


class LayerInCode:
    def __init__(
        self, node: Node, sources: Sources, is_torch: bool, layers_of: Callable[[Line], list[Node]]
    ) -> None:
        self._layers_of = layers_of
        self.node = node
        self.sources = sources
        self.is_torch = is_torch
        self.origin = node.origin if isinstance(node.origin, CodeOrigin) else CodeOrigin(NO_CALLS)

    @property
    def module(self) -> Part | None:
        """The framework's own module that this layer is, or is part of."""
        part = self.origin.part
        is_stock_layer = part and part.is_stock and part.class_name not in _CONTAINERS
        if is_stock_layer or not self.is_torch:
            return part
        return None

    @property
    def label(self) -> str:
        if self.node.output.role is not Role.ACTIVATION:
            return self.node.name
        if self.module:
            return label_of(self.module) if self.is_torch else self.node.name
        operator = self.origin.operator
        if self.origin.raised:
            part = self.origin.part
            return f"{part.class_name}.forward" if part else "the model"
        return _OPERATORS.get(operator, operator) or self.node.name

    @cached_property
    def called(self) -> Snippet | None:
        """The nearest call in the user's code."""
        places = self.origin.stack.users
        return self.sources.at(places[0]) if places else None

    @cached_property
    def made(self) -> Snippet | None:
        """Where its module was made. A call in the user's own `forward` is made nowhere."""
        part = self.origin.part
        if self.node.type == "parameter":
            return self._parameter_site()
        if part is None or (self.module is None and self.is_called_by_user):
            return None
        return made_at(part, self.sources)

    def _parameter_site(self) -> Snippet | None:
        path, _, attribute = self.node.name.rpartition(".")
        owner = self.origin.part
        while owner and owner.path != path:
            owner = owner.parent
        if owner is None:
            return None
        return assignment(owner, attribute, self.sources) or made_at(owner, self.sources)

    @property
    def is_called_by_user(self) -> bool:
        places = self.origin.stack.places
        return bool(places) and is_users_file(places[0].file)

    @property
    def is_editable(self) -> bool:
        """False where an installed library has made the layer, or calls the function."""
        if self.module and self.module.made.places:
            return is_users_file(self.module.made.places[0].file)
        if self.module and self.is_torch:
            owner = self.module.parent
            while owner and owner.is_stock and not _is_subclass(owner):
                owner = owner.parent
            return owner is None or has_users_constructor(owner)
        return self.is_called_by_user or not self.origin.stack.places

    @cached_property
    def _constructed(self) -> Part | None:
        """The module, this one or one around it, that the user made by calling its class."""
        part, made = self.module, self.made
        if made is None or made.callee in _CONTAINERS:
            return None
        while part and part.is_stock:
            if part.class_name == made.callee:
                return part
            part = part.parent
        return None

    @property
    def constructor(self) -> Snippet | None:
        """The user's call of the framework's class."""
        return self.made if self._constructed else None

    @property
    def direct_call(self) -> Snippet | None:
        """The user's call of this layer, where no library's code lies between."""
        return self.called if self.is_called_by_user else None

    @property
    def own_call(self) -> Snippet | None:
        """The user's call of the function that this layer is."""
        return self.direct_call if self.module is None else None

    @property
    def defining_call(self) -> Snippet | None:
        """The user's call whose arguments are the layer's keys."""
        return self.constructor or self.own_call

    @property
    def line(self) -> Line | None:
        call = self.defining_call
        return (call.node, self.node.type) if call else None

    def others_of_its_line(self) -> list[Node]:
        """The other layers that the very same call in the code makes, as in a loop."""
        if self.line is None:
            return []
        return [node for node in self._layers_of(self.line) if node.origin is not self.node.origin]

    def parameter(self, key: str) -> str:
        """What the framework calls one of the layer's keys."""
        part = self._constructed or self.module
        names = _PARAMETERS.get(key, (key,))
        for name in names:
            if part and name in part.parameters:
                return name
        return names[0] if self.is_torch else names[-1]

    def argument(self, key: str) -> Snippet | None:
        """Where one of the layer's keys is written."""
        name, call, part = self.parameter(key), self.defining_call, self._constructed
        if call is None:
            return None
        if part and name in part.parameters:
            return call.argument(part.parameters.index(name), name)
        if part is None and key == "axis":
            first = call.argument(0)
            is_method = first is None or first.is_literal  # a function takes the tensor first
            return call.argument(0 if is_method else 1, "dim")
        return call.argument(None, name)

    def passed_in(self, key: str) -> Iterator[Snippet]:
        """Where a key is only handed on, as in a block: the arguments that it comes from."""
        if self.module is None or self.constructor is None:
            return
        snippet = self.argument(key)
        for place in self.module.made.users[1:]:
            if snippet is None or not isinstance(snippet.node, ast.Name):
                return
            function = snippet.function
            if function is None:
                return
            names = [argument.arg for argument in function.args.args if argument.arg != "self"]
            if snippet.node.id not in names or _is_assigned(snippet.node.id, function):
                return
            call = self.sources.at(place)
            snippet = call.argument(names.index(snippet.node.id), snippet.node.id)
            if snippet:
                yield snippet

    def edits_for(self, values: Mapping[str, str]) -> list[Edit] | None:
        """The edits that give keys these texts. None unless each is a literal, or is left out."""
        call = self.defining_call
        edits, added = [], []
        for key, text in values.items():
            argument = self.argument(key)
            if argument and not argument.is_literal:
                return None
            if argument:
                edits.append(argument.replaced(text))
            elif self._constructed and self.parameter(key) not in self._constructed.parameters:
                return None
            else:
                added.append(f"{self.parameter(key)}={text}")
        if added:
            keyword, _, rest = ", ".join(added).partition("=")
            addition = call.with_keyword(keyword, rest) if call else None
            if addition is None:
                return None
            edits.append(addition)
        return edits

    def places(self) -> list[Related]:
        """Where it was made and called, and the calls that led there."""
        related = []
        if self.made:
            related.append(self.made.related("made"))
            part = self.origin.part
            if part and self.node.type != "parameter" and len(part.made.users) > 1:
                snippet = self.sources.at(part.made.users[1])
                if snippet.node != self.made.node and _has_arguments(snippet):
                    related.append(snippet.related(f"inside the {snippet.callee} that is made"))
        calls = [self.sources.at(place) for place in self.origin.stack.users]
        if self.made and calls and calls[0].node in self.made.around():
            return related  # a Keras Sequential calls its layers as it is made
        related += [snippet.related("called") for snippet in calls[:1]]
        related += [snippet.related("which is reached from the call") for snippet in calls[1:2]]
        return related


def _is_subclass(part: Part) -> bool:
    """True for a class such as a library's own kind of Sequential."""
    return part.constructor is not None and not is_framework_file(part.constructor.file)


def _has_arguments(snippet: Snippet) -> bool:
    return isinstance(snippet.node, ast.Call) and bool(snippet.node.args or snippet.node.keywords)


def _is_assigned(name: str, function: Function) -> bool:
    return any(
        isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)
        for node in ast.walk(function)
    )
