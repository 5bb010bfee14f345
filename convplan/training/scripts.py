"""Following a script's steps: where the gradients go, why they can't, and what memory it takes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Role, Value
from convplan.graph.steps import (
    BackwardCalled,
    GradientsCleared,
    MadeAnArray,
    ModelCalled,
    NeedsGradient,
    ScriptStep,
    WeightsUpdated,
)
from convplan.graph.tape import TapedCall, Training, Variable
from convplan.layers.backward import Backward
from convplan.training.memory import Storage, allocated
from convplan.training.step import Done, Step, Tensor
from convplan.training.walks import Replay, Walk

Writer = TapedCall | WeightsUpdated


class Overwritten(NamedTuple):
    """A tensor that the backward pass needs has been written over."""

    backward: BackwardCalled
    keeper: TapedCall
    writer: Writer


class AlreadyFreed(NamedTuple):
    """The pass leads through a call that an earlier pass has let go of."""

    backward: BackwardCalled
    keeper: TapedCall
    earlier: BackwardCalled


class NothingToLearn(NamedTuple):
    """No tensor that the loss comes from needs a gradient."""

    backward: BackwardCalled
    cuts: Sequence[TapedCall]  # the calls that have stopped one on its way


BackwardFault = Overwritten | AlreadyFreed | NothingToLearn | MadeAnArray


class _Flow(NamedTuple):
    """The weights that a tensor's gradient reaches, and those that some call keeps it from.

    Every tensor has one, so each set is the bits of a number, which take little room.
    """

    weights: int = 0  # `_WatchedStep.flow_to` gives each weight its bit
    cuts: int = 0  # a bit for each position in `_WatchedStep.cuts`


_NO_FLOW = _Flow()


def _joined(flows: Iterable[_Flow]) -> _Flow:
    weights = cuts = 0
    for flow in flows:
        weights, cuts = weights | flow.weights, cuts | flow.cuts
    return _Flow(weights, cuts)


def _set_bits(bits: int) -> Iterator[int]:
    """Their positions, lowest first."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits -= lowest


class _WatchedStep(Step):
    """It also keeps autograd's books: what each call has saved, and as it was after which write."""

    def __init__(self, amp: bool) -> None:
        super().__init__(amp)
        self.running = TapedCall("", (), (), ())
        self.flows: dict[Tensor, _Flow] = {}
        self.cuts: list[tuple[TapedCall, int]] = []  # each with the weights that it cuts off
        self._bits: dict[str, int] = {}  # by the name of a weight
        self.writers: dict[Storage, Writer] = {}
        self.fault: BackwardFault | None = None
        self.passing: BackwardCalled | None = None
        self._saved: dict[int, tuple[TapedCall, list[tuple[Storage, Writer | None]]]] = {}
        self._freed_by: dict[int, BackwardCalled] = {}

    def call(
        self,
        rule: Backward,
        operands: Sequence[Tensor],
        outputs: Sequence[Tensor],
        in_place: bool = False,
    ) -> None:
        before = len(self.done)
        super().call(rule, operands, outputs, in_place)
        flow = _joined(self.flow_of(x) for x in operands)
        if len(self.done) > before:
            done = self.done[-1]
            # The call that a part belongs to may well not keep its result.
            results = [y.storage for y in outputs if self.running.is_part]
            saved = [(x, self.writers.get(x)) for x in done.kept if x not in results]
            self._saved[id(done)] = self.running, saved
            self._freed_by.pop(id(done), None)
        elif flow.weights:
            self.cuts.append((self.running, flow.weights))
            flow = _Flow(cuts=flow.cuts | 1 << (len(self.cuts) - 1))
        for y in outputs:
            self.flows[y] = flow

    def flow_to(self, weight: str) -> _Flow:
        return _Flow(weights=1 << self._bits.setdefault(weight, len(self._bits)))

    def names_of(self, weights: int) -> frozenset[str]:
        names = list(self._bits)
        return frozenset(names[position] for position in _set_bits(weights))

    def flow_of(self, x: Tensor) -> _Flow:
        flow = self.flows.get(x, _NO_FLOW)
        return _NO_FLOW if x.is_weight and not x.needs_gradient else flow

    def run_backward(self, done: Done, arriving: list[Storage], retains: bool) -> None:
        assert self.passing, "only a backward pass comes here"
        call, saved = self._saved[id(done)]
        is_certain = not done.checkpoint and _has_rules(call)
        if saved and id(done) in self._freed_by:
            self.fault = self.fault or AlreadyFreed(self.passing, call, self._freed_by[id(done)])
        for storage, writer in saved if is_certain else ():
            if self.writers.get(storage) is not writer:
                self.fault = self.fault or Overwritten(self.passing, call, self.writers[storage])
        if not retains:
            self._freed_by[id(done)] = self.passing
        super().run_backward(done, arriving, retains)


def _has_rules(call: TapedCall) -> bool:
    """What an opaque layer is said to keep is only a guess."""
    return all(node.type != "opaque" for node in call.nodes)


class _ScriptWalk(Walk):
    """A script may freeze and thaw its weights between calls."""

    step: _WatchedStep

    def __init__(self, graph: Graph, own_dtype: str) -> None:
        super().__init__(graph, own_dtype)
        self.step = _WatchedStep(graph.training.amp)
        self.frozen: frozenset[str] = frozenset()
        self.named: dict[Tensor, str] = {}
        self.has_lost_track = False

    def stored(self, value: Value) -> Tensor:
        self.has_lost_track |= value.role is Role.ACTIVATION and bool(value.producer.inputs)
        return super().stored(value)

    def weight(self, node: Node, name: str, size: int, is_learned: bool) -> Tensor:
        x, claim = super().weight(node, name, size, is_learned), node.claims.get(name)
        if claim and claim.stored.learned and claim.stored.name:
            own = self.named[x] = claim.stored.name.partition("[")[0]  # attention holds it in parts
            x.needs_gradient = own not in self.frozen and not self.training.freezes(own)
            self.step.flows[x] = self.step.flow_to(own)
        return x

    def label_of(self, node: Node) -> str:
        groups = node.scope.groups
        return groups[0].type if groups else "the loss"


class ScriptReplay(Replay):
    """All that the script has done, up to the first fault in a backward pass."""

    walk: _ScriptWalk
    step: _WatchedStep

    def __init__(self, script: ScriptStep, dtype: str, training: Training) -> None:
        graph = Graph(dtype=dtype)
        frozen = tuple(f"{script.main_model}.{name}" for name in training.frozen)
        graph.training = training._replace(frozen=frozen)
        super().__init__(_ScriptWalk(graph, script.dtype), in_training_mode=True)
        self.reached: set[str] = set()
        """The weights that have got a gradient."""
        self.updated: set[str] = set()
        """Those that still had it when their optimiser stepped."""
        self.cut_off: dict[int, tuple[TapedCall, frozenset[str]]] = {}
        """The calls that keep the gradient of a loss from some weights."""
        self.first_moment: int | None = None
        """The last moment before the first backward pass at which nothing was kept for one."""
        self._unversioned: set[int] = set()  # the variables that come from `.data`
        for event in script.events:
            if self.fault:
                break
            self._follow(event)

    @property
    def fault(self) -> BackwardFault | None:
        return self.step.fault

    @property
    def has_lost_track(self) -> bool:
        return self.walk.has_lost_track

    def trained_bytes(self, weights: Iterable[str]) -> int:
        """Of those among these weights that get a gradient."""
        names = self.reached.intersection(weights)
        named = self.walk.named.items()
        return sum(allocated(x.size * x.width) for x, name in named if name in names)

    def _follow(self, event: object) -> None:
        step = self.step
        match event:
            case ModelCalled(frozen):
                self.walk.frozen = frozen
                step.drop_unreachable(self.held.values())
                if not self.reached and not step.done:
                    self.first_moment = len(step.books.moments)
            case NeedsGradient(variable, weights):
                if x := self.read(variable):
                    x.needs_gradient = True
                    step.flows[x] = _joined([step.flow_of(x), *map(step.flow_to, weights)])
            case BackwardCalled():
                self._backward(event)
            case GradientsCleared(weights):
                step.clear_gradients(x for x, name in self.walk.named.items() if name in weights)
            case WeightsUpdated(weights):
                self._update(weights, event)
            case MadeAnArray(variable):
                if (x := self.read(variable)) and x.needs_gradient:
                    step.fault = event
            case TapedCall():
                self._follow_call(event)
            case int():
                self.follow(event)

    def _update(self, weights: frozenset[str], event: WeightsUpdated) -> None:
        for x, name in self.walk.named.items():
            if x.gradient and name in weights:
                self.step.writers[x.storage] = event
                self.updated.add(name)

    def _follow_call(self, call: TapedCall) -> None:
        self.step.running, first = call, call.reads[0]
        is_unversioned = first.number in self._unversioned
        if call.operator == "data" or (is_unversioned and call.is_view):
            self._unversioned.update(y.number for y in call.gives)
        if call.in_place and call.operator != "detach" and (target := self.read(first)):
            if not (is_unversioned or call.is_part):
                self.step.writers[target.storage] = call
            if is_unversioned or not call.has_gradient:
                return  # the tensor's history stays as it is
        self.follow(call)

    def first_read(self, variable: Variable) -> Tensor | None:
        if variable.value is not None and variable.value.role is Role.INPUT:
            self.held[variable.number] = self.walk.new(variable.value)
            return self.held[variable.number]
        return super().first_read(variable)

    def _backward(self, event: BackwardCalled) -> None:
        step = self.step
        losses = [x for x in map(self.read, event.losses) if x]
        flow = _joined(map(step.flow_of, losses))
        cuts = []
        for position in _set_bits(flow.cuts):
            call, weights = step.cuts[position]
            self.cut_off[position] = call, step.names_of(weights)
            cuts.append(call)
        if not any(x.needs_gradient for x in losses):
            step.fault = NothingToLearn(event, cuts)
            return
        self.reached |= step.names_of(flow.weights)
        step.passing = event
        step.backward(losses, event.retains_graph)
