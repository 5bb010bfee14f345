"""What code that has not run would read, and what it could change.

It follows the syntax, and looks names up in the run's real variables, so it sees through aliases
and into the user's functions. It decides nothing about what runs before a stop, and what it can't
tell counts as a change.
"""

import ast
import builtins
import gc
import inspect
import io
import logging
import sys
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from convplan.graph.code import is_users_file
from convplan.readers.python_source import framework_of
from convplan.runner.imports import Function, Texts

Key = Hashable
"""A variable as the id of its namespace with its name, the id of an object, the name of an
attribute, or FILES."""
FILES = object()
Values = list[Any]
"""The objects that an expression may be, or may be a part of."""

_ONLY_READ = {
    "print", "len", "str", "repr", "format", "int", "float", "range", "isinstance", "type", "sum",
    "super", "hasattr", "load", "info", "debug", "warning", "parameters", "named_parameters",
    "buffers", "named_buffers", "state_dict", "count_params", "get_weights", "to_json", "summary",
    "predict", "evaluate", "test", "validate", "generate", "forward", "add_graph", "watch",
    "zero_grad", "step", "backward", "load_state_dict", "load_weights", "set_weights",
}  # fmt: skip
"""Libraries' functions that leave a model's layers, and the files, as they are."""
_SAVE = {
    "save", "save_weights", "save_pretrained", "export", "dump", "plot_model", "fit",
    "train_on_batch", "save_checkpoint", "save_model",
}  # fmt: skip
"""The same, but they may write files."""
_HAND_ON = {
    "to", "cuda", "cpu", "share_memory", "train", "eval", "compile", "children", "named_children",
    "modules", "named_modules", "get_layer", "get", "keys", "values", "items", "copy", "deepcopy",
    "getattr", "vars", "enumerate", "zip", "list", "tuple", "iter", "reversed", "sorted", "script",
    "trace", "DataParallel", "DistributedDataParallel", "Adam", "AdamW", "SGD", "RMSprop",
}  # fmt: skip
"""As `_ONLY_READ`, but their result may be, or may hold, what they were given."""
_CHANGE_ARGUMENTS = {"setattr", "delattr", "shuffle", "parse_args"}
"""Other functions of libraries change only the PyTorch models among their arguments."""
_CHANGE_ANY_NAME = {"exec", "eval", "globals"}
_NEVER_CHANGE = (FunctionType, BuiltinFunctionType, ModuleType, type, logging.Logger, io.IOBase)
_MOST_TIMES_FOLLOWED = 20
_MOST_PARTS = 200_000


def _is_stack_deep() -> bool:
    """A long chain of calls must not use up Python's own stack."""
    try:
        sys._getframe(sys.getrecursionlimit() * 2 // 3)
    except ValueError:
        return False
    return True


class Bindings(NamedTuple):
    namespace: dict[str, Any]  # of the module
    assumed: dict[str, Values]  # local variables, and what earlier statements would have assigned
    local_names: frozenset[str] = frozenset()
    running: Mapping[str, Any] = {}  # the real variables, for a function that was stopped

    @classmethod
    def of_function(
        cls, function: ast.AST, namespace: dict[str, Any], assumed: dict[str, Values]
    ) -> "Bindings":
        stored, shared = set(assumed), set()
        for node in ast.walk(function):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                stored.add(node.id)
            elif isinstance(node, ast.arg):
                stored.add(node.arg)
            elif isinstance(node, ast.alias):
                stored.add(_imported_as(node))
            elif isinstance(node, Function | ast.ClassDef) and node is not function:
                stored.add(node.name)
            elif isinstance(node, ast.Global):
                shared.update(node.names)
        local_names = frozenset(stored - shared)
        return cls(namespace, {name: assumed.get(name, []) for name in local_names}, local_names)


class _Defined(NamedTuple):
    """A function or a class of the user's."""

    node: Function | ast.ClassDef
    scope: Bindings


class Effects:
    def __init__(self, texts: Texts, maker: object = None, product: object = None) -> None:
        """A call of `maker` is taken to give `product`."""
        self.reads: set[Key] = set()
        self.changes: dict[Key, ast.stmt] = {}
        """Each with the first of the given statements that could change it."""
        self.makes: list[ast.Call] = []
        """The calls of `maker`."""
        self.passed_over: dict[ast.AST, Values] = {}
        """Running functions, which are not followed from their start, and what they may return."""
        self.made_by: Mapping[str, object] = {}
        """The models that there are, by the text of the call that has made each."""
        self._texts = texts
        self._maker, self._product = maker, product
        self._statement: ast.stmt = ast.Pass()
        self._followed: dict[Hashable, Values] = {}
        self._times_followed: Counter[ast.AST] = Counter()
        self._changed_whole: set[int] = set()
        self._parts: dict[int, tuple[object, list[object]]] = {}

    def add(self, statements: Iterable[ast.stmt], scope: Bindings) -> None:
        for statement in statements:
            self._statement = statement
            self._value(statement, scope)

    def depend_on(self, thing: object) -> None:
        """Read all that calling a model, a class or a function would read."""
        self._read([thing])
        for kind, part in {type(part): part for part in self._inside(thing)}.items():
            if framework_of(part):
                self._methods(kind, [], but="__init__")
        if isinstance(thing, type | FunctionType):
            self._call_users(thing, [], {})

    # Statements and expressions

    def _value(self, node: ast.AST | None, scope: Bindings) -> Values:
        match node:
            case None:
                return []
            case ast.Name(id=name):
                return self._variable(name, scope)
            case ast.Attribute(value=owner, attr=name):
                self.reads.add(name)
                return [y for x in self._value(owner, scope) for y in self._attribute(x, name)]
            case ast.Constant(value=str(text)):
                self.reads.add(text)  # it may be the name of an attribute
            case ast.Subscript(value=owner, slice=ast.Constant(value=key)):
                return [_item(x, key) for x in self._value(owner, scope)]
            case ast.Call():
                return self._call(node, scope)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                inner = Bindings.of_function(node, scope.namespace, scope.assumed)
                self._each(node.generators, inner)
                return self._each(ast.iter_child_nodes(node), inner)
            case ast.stmt() | ast.comprehension() | ast.withitem() | ast.NamedExpr():
                return self._run(node, scope)
        return self._each(ast.iter_child_nodes(node), scope)

    def _each(self, nodes: Iterable[ast.AST], scope: Bindings) -> Values:
        return _distinct([value for node in nodes for value in self._value(node, scope)])

    def _run(self, node: ast.AST, scope: Bindings) -> Values:
        """What a statement returns."""
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._define(node, scope)
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
            case ast.Assign(targets=[ast.Attribute() as target], value=value) if _is_plain(value):
                self._set_flag(target, self._value(value, scope), scope)
            case ast.Assign(targets=targets, value=value):
                self._assign(targets, self._value(value, scope), scope)
            case ast.AnnAssign(target=target, value=value) | ast.NamedExpr(target, value):
                self._assign([target], self._value(value, scope), scope)
            case ast.AugAssign(target=target, value=value):
                self._change(self._value(target, scope))
                self._assign([target], self._value(value, scope), scope)
            case ast.For(target=target, iter=items) | ast.comprehension(target, items):
                self._assign([target], self._value(items, scope), scope)
                return self._each(ast.iter_child_nodes(node), scope)
            case ast.withitem(context_expr=value, optional_vars=target):
                self._assign([target] if target else [], self._value(value, scope), scope)
            case ast.Delete(targets=targets):  # a model that loses its name is still the same
                self._assign([one for one in targets if not isinstance(one, ast.Name)], [], scope)
            case ast.Expr(value=value):
                self._value(value, scope)
            case _:
                return self._each(ast.iter_child_nodes(node), scope)
        return []

    def _define(self, node: Any, scope: Bindings) -> None:
        """The body of a class runs at once, and so do decorators and default values."""
        if isinstance(node, ast.ClassDef):
            now = [*node.bases, *(one for one in node.body if not isinstance(one, Function))]
        else:
            now = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
        self._each([*node.decorator_list, *now], Bindings.of_function(node, *scope[:2]))
        self._bind(node.name, [_Defined(node, scope)], scope)

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Bindings) -> None:
        for alias in node.names:
            name = _imported_as(alias)
            if name == "*":
                self._change_any_name(scope)
            elif not isinstance(scope.namespace.get(name), ModuleType):
                self._bind(name, [], scope)

    def _assign(self, targets: Iterable[ast.expr], values: Values, scope: Bindings) -> None:
        for target in targets:
            match target:
                case ast.Name(id=name):
                    self._bind(name, values, scope)
                case ast.Tuple(elts=parts) | ast.List(elts=parts):
                    self._assign(parts, values, scope)
                case ast.Starred(value=part):
                    self._assign([part], values, scope)
                case ast.Attribute(attr="requires_grad" | "trainable" | "learning_rate"):
                    pass  # these bear on training alone
                case ast.Attribute(value=owner, attr=name):
                    self._set_attribute(self._value(owner, scope), name)
                case ast.Subscript(value=owner):
                    self._change(self._value(owner, scope))

    def _set_flag(self, target: ast.Attribute, values: Values, scope: Bindings) -> None:
        """A new attribute of a model that is no layer matters only to code that asks for it."""
        owners = self._value(target.value, scope)
        parts = [part for owner in owners for part in self._inside(owner) if framework_of(part)]
        if all(map(framework_of, owners)) and not any(hasattr(x, target.attr) for x in parts):
            self.changes.setdefault(target.attr, self._statement)
        else:
            self._assign([target], values, scope)

    def _set_attribute(self, owners: Values, name: str) -> None:
        self._change_itself(owners)
        for owner in owners:
            if isinstance(owner, ModuleType | type):
                self.changes.setdefault((id(vars(owner)), name), self._statement)
                self.changes.setdefault(id(owner), self._statement)

    def _bind(self, name: str, values: Values, scope: Bindings) -> None:
        is_local = name in scope.local_names
        present = (scope.running if is_local else scope.namespace).get(name)
        # As in `model = train(model)`.
        gets_it_back = framework_of(present) and any(value is present for value in values)
        if not (is_local or gets_it_back):
            self.changes.setdefault((id(scope.namespace), name), self._statement)
        elif framework_of(present) and not gets_it_back:
            self._change([present])  # another model takes its place
        scope.assumed[name] = _distinct([*scope.assumed.get(name, ()), *values])

    def _variable(self, name: str, scope: Bindings) -> Values:
        values = list(scope.assumed.get(name, ()))
        if name not in scope.local_names:
            self.reads.add((id(scope.namespace), name))
            if name in scope.namespace:
                values.append(scope.namespace[name])
        self._read(values)
        return values

    def _attribute(self, owner: object, name: str) -> Values:
        if isinstance(owner, ModuleType):
            return self._variable(name, Bindings(vars(owner), {}))
        for table in ("_modules", "_parameters", "_buffers"):  # where PyTorch keeps attributes
            held = getattr(owner, "__dict__", {}).get(table)
            if isinstance(held, dict) and name in held:
                return [held[name]]
        found = inspect.getattr_static(owner, name, owner)
        is_computed = hasattr(type(found), "__get__")
        return [owner if is_computed else found]

    # Calls

    def _call(self, call: ast.Call, scope: Bindings) -> Values:
        if self.made_by and (model := self._made_again(call)) is not None:
            return [model]
        arguments = [self._value(one, scope) for one in call.args]
        keywords = {one.arg or "": self._value(one.value, scope) for one in call.keywords}
        given = _all_of(arguments, keywords)
        for value in given:
            self._call_users(value, [], {})  # a function that is handed on will be called
        name, callees = self._callees(call.func, scope)
        results: Values = []
        for owner, callee in callees or [(None, None)]:
            if callee is not None and callee is self._maker:
                self.makes.append(call)
                return [self._product]
            own_arguments = arguments if owner is None else [[owner], *arguments]
            if framework_of(callee):
                self._methods(type(callee), [], but="__init__")
            elif (returned := self._call_users(callee, own_arguments, keywords)) is not None:
                results += returned
            else:
                is_known = bool(callees) or name in vars(builtins)
                is_function = isinstance(call.func, ast.Name)
                results += self._call_library(name, owner, given, is_known or not is_function)
        if name in _CHANGE_ANY_NAME and isinstance(call.func, ast.Name):
            self._change_any_name(scope)
        return _distinct(results)

    def _made_again(self, call: ast.Call) -> object:
        """The model that the same call has made before, as one for each fold does."""
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        if all(isinstance(one, ast.Constant) for one in arguments):
            return self.made_by.get(ast.unparse(call))
        return None

    def _callees(self, function: ast.expr, scope: Bindings) -> tuple[str, list[tuple[Any, Any]]]:
        """Its name, and each thing that it may be, after the object whose method that is."""
        if not isinstance(function, ast.Attribute):
            callees = self._value(function, scope)
            return getattr(function, "id", ""), list(map(self._with_owner, callees))
        pairs: list[tuple[Any, Any]] = []
        for owner in self._value(function.value, scope):
            if isinstance(owner, ModuleType):
                pairs += [(None, one) for one in self._attribute(owner, function.attr) or [None]]
            elif (part := self._attribute(owner, function.attr)[0]) is not owner:
                pairs.append(self._with_owner(part))
            else:
                method = inspect.getattr_static(owner, function.attr, None)
                pairs.append((owner, getattr(method, "__func__", method)))
        return function.attr, pairs

    def _with_owner(self, callee: object) -> tuple[Any, Any]:
        if isinstance(callee, MethodType):
            return callee.__self__, callee.__func__
        method = inspect.getattr_static(type(callee), "__call__", None)
        if self._definition(method) and not framework_of(callee):
            return callee, method
        return None, callee

    def _call_library(self, name: str, owner: object, given: Values, is_known: bool) -> Values:
        if name not in _ONLY_READ and name not in _HAND_ON:
            self.changes.setdefault(FILES, self._statement)
        sets_weights = name.endswith("_") and not name.startswith("_")
        if name in _ONLY_READ or name in _SAVE or sets_weights:
            return []
        if name in _HAND_ON:
            return [owner, *given]
        # Keras's tools make something new of a model, where PyTorch's may change it.
        changes_all = name in _CHANGE_ARGUMENTS or not is_known
        given = [one for one in given if changes_all or framework_of(one) != "keras"]
        self._change_itself([owner])
        if not framework_of(owner):  # one model does not rebuild another
            self._change([one for one in given if changes_all or framework_of(one)])
        return [owner, *given]

    def _call_users(
        self, callee: object, arguments: list[Values], keywords: dict[str, Values]
    ) -> Values | None:
        """What it may return. None if it is no function or class of the user's."""
        given = _all_of(arguments, keywords)
        if isinstance(callee, type):
            return given if self._methods(callee, given) else None
        defined = self._definition(callee)
        if defined is None:
            return None
        node, outer = defined
        if isinstance(node, ast.ClassDef):
            for method in node.body:
                if isinstance(method, Function):
                    self._call_users(_Defined(method, outer), [], {"": given})
            return given
        key = (node, frozenset(map(id, given)))
        if node in self.passed_over:
            return [*given, *self.passed_over[node]]
        if key in self._followed:
            return self._followed[key]
        self._times_followed[node] += 1
        if self._times_followed[node] > _MOST_TIMES_FOLLOWED or _is_stack_deep():
            self._change(given)
            return given
        self._followed[key] = given
        # Where it is not plain which parameter gets a value, each may.
        names = [one.arg for one in (*node.args.posonlyargs, *node.args.args)]
        all_names = [one.arg for one in ast.walk(node.args) if isinstance(one, ast.arg)]
        assumed = {name: outer.assumed[name] for name in outer.local_names}
        assumed |= dict.fromkeys(all_names, keywords.get("", []))
        assumed |= {one.arg: given for one in (node.args.vararg, node.args.kwarg) if one}
        assumed |= dict(zip(names, arguments, strict=False)) | keywords
        scope = Bindings.of_function(node, outer.namespace, assumed)
        for name, values in outer.assumed.items():
            scope.assumed.setdefault(name, values)
        self._followed[key] = self._each(node.body, scope)
        return self._followed[key]

    def _methods(self, kind: type, given: Values, but: str = "") -> bool:
        """Follow all that the user has written of a class. False if that is nothing."""
        has_any = False
        for base in kind.__mro__:
            self.reads.add(id(base))
            for name, method in list(vars(base).items()):
                function = getattr(method, "__func__", getattr(method, "fget", method))
                if name != but and self._definition(function):
                    has_any = True
                    self._call_users(function, [[]], {"": given} if name == "__init__" else {})
        return has_any

    def _definition(self, function: object) -> _Defined | None:
        if isinstance(function, _Defined):
            return function
        if not isinstance(function, FunctionType):
            return None
        inner = inspect.unwrap(function)
        if not (isinstance(inner, FunctionType) and is_users_file(inner.__code__.co_filename)):
            return None
        node = self._texts.function(inner.__code__)
        enclosed = {name: [one] for name, one in inspect.getclosurevars(inner).nonlocals.items()}
        if node is None:
            return None
        return _Defined(node, Bindings(inner.__globals__, enclosed, frozenset(enclosed)))

    # Objects

    def _read(self, values: Values) -> None:
        for value in values:
            if id(value) not in self.reads:
                self.reads.update(map(id, self._inside(value)))
            if isinstance(value, type):
                self.reads.add(id(value))

    def _change(self, values: Values) -> None:
        for value in values:
            if id(value) not in self._changed_whole:
                self._changed_whole.add(id(value))
                for part in self._inside(value):
                    self.changes.setdefault(id(part), self._statement)

    def _change_itself(self, owners: Values) -> None:
        """A trainer's own attributes are not its model's. But a list stands for its items too."""
        for owner in owners:
            if framework_of(owner) or isinstance(owner, Collection):
                self._change([owner])
            elif self._inside(owner):
                self.changes.setdefault(id(owner), self._statement)

    def _change_any_name(self, scope: Bindings) -> None:
        for name, value in list(scope.namespace.items()):
            if not isinstance(value, _NEVER_CHANGE):
                self._bind(name, [], scope)

    def _inside(self, thing: object) -> list[object]:
        if id(thing) not in self._parts:
            self._parts[id(thing)] = thing, list(_changeable_parts(thing))
        return self._parts[id(thing)][1]


def _imported_as(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _is_plain(value: ast.expr) -> bool:
    """Whether it is surely a number, a text or a truth value."""
    return isinstance(value, ast.Constant | ast.Compare)


def _distinct(values: Values) -> Values:
    """Without plain numbers and texts, which can neither change nor be called."""
    plain = (type(None), bool, int, float, str)
    return list({id(one): one for one in values if type(one) not in plain}.values())


def _all_of(arguments: list[Values], keywords: dict[str, Values]) -> Values:
    return _distinct([value for values in (*arguments, *keywords.values()) for value in values])


def _item(container: object, key: Any) -> object:
    if type(container) is dict:
        return container.get(key, container)
    return container


def _changeable_parts(thing: object) -> Iterator[object]:
    """The object and all that it holds, the nearest first.

    Tensors are not among them: their values are no part of a plan.
    """
    waiting, seen = [thing], {id(thing)}
    for part in waiting:
        kind = type(part)
        if issubclass(kind, (*_NEVER_CHANGE, _Defined)) or kind.__name__ in ("dtype", "NoneType"):
            continue
        if kind.__hash__ in (None, object.__hash__):
            yield part
        elif not issubclass(kind, tuple):
            continue  # what is hashed by its value can't change
        for held in gc.get_referents(part)[: _MOST_PARTS - len(waiting)]:
            if id(held) not in seen:
                seen.add(id(held))
                waiting.append(held)
