"""Following tensors through the forward pass and the backward pass, as PyTorch's autograd does."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from convplan.dtypes import BYTES_PER_VALUE
from convplan.graph.tape import IN_ORDER, Order
from convplan.layers.backward import Autocast, Backward, Gradient, Keeps, Needs
from convplan.training.memory import Books, Storage, allocated

_HALF, _FLOAT32 = 2, 4
COPY = Backward(gradient=Gradient.PASSED_ON)


class Tensor:
    __slots__ = (
        "gradient", "is_by_position", "is_float", "is_weight", "needs_gradient", "order",
        "seen_write", "size", "storage", "width",
    )  # fmt: skip

    def __init__(
        self, storage: Storage, size: int, width: int, is_float: bool, order: Order = IN_ORDER
    ) -> None:
        self.storage = storage
        self.size = size  # in values
        self.width = width  # the bytes of one
        self.is_float = is_float
        self.order = order
        self.seen_write = storage.last_write
        self.is_weight = False
        self.is_by_position = False  # it is attention's result, or a view of that
        self.needs_gradient = False
        self.gradient: Storage | None = None


class Done(NamedTuple):
    """A call that the backward pass will come back to."""

    layer: str
    inputs: list[Tensor]  # those that need a gradient
    outputs: Sequence[Tensor]
    kept: list[Storage]
    gradient: Gradient
    scratch: int  # in bytes
    checkpoint: int


class Step:
    """Whoever makes a tensor holds it, and must `release` it."""

    def __init__(self, amp: bool) -> None:
        self.amp = amp
        self.books = Books()
        self.layer = ""
        """The name of the layer that is running."""
        self.has_gradient = True
        self.checkpoint = 0
        self.kept_by: dict[str, int] = {}
        """The bytes that each layer is the first to keep."""
        self.done: list[Done] = []
        self._put_off: dict[int, list[Storage]] = {}  # what each checkpoint will compute again

    # Tensors

    def new(self, size: int, width: int, is_float: bool = True, order: Order = IN_ORDER) -> Tensor:
        storage = Storage(size * width, self.checkpoint)
        self.books.hold(storage)
        return Tensor(storage, size, width, is_float, order)

    def view(self, x: Tensor, size: int, order: Order) -> Tensor:
        self.books.hold(x.storage)
        y = Tensor(x.storage, size, x.width, x.is_float, order)
        y.is_by_position = x.is_by_position
        return y

    def release(self, x: Tensor) -> None:
        self.books.release(x.storage)

    # The forward pass

    def prepared(
        self, operands: Sequence[Tensor], autocast: Autocast, copies: list[Tensor]
    ) -> list[Tensor]:
        """The operands in the type that autocast gives them. New ones are added to `copies`."""
        if not self.amp or autocast is Autocast.AS_GIVEN:
            return list(operands)
        width = _HALF if autocast is Autocast.HALF else _FLOAT32
        casts: dict[Tensor, Tensor] = {}
        for x in operands:
            if x.is_float and x.width != width and x not in casts:
                casts[x] = self.new(x.size, width, order=x.order)
                self.call(Backward(), [x], [casts[x]])
        copies += casts.values()
        return [casts.get(x, x) for x in operands]

    def in_order(self, x: Tensor, needs: Needs, copies: list[Tensor]) -> Tensor:
        """The tensor, or a copy where it does not lie in memory as a layer needs it."""
        if x.order.is_contiguous or needs is Needs.NOTHING:
            return x
        if needs is Needs.MATRICES and x.order.has_matrices_in_order:
            return x
        copies.append(self.copy(x, x.size))
        self.call(COPY, [x], copies[-1:])
        return copies[-1]

    def copy(self, x: Tensor, size: int, order: Order = IN_ORDER) -> Tensor:
        if x.is_by_position:  # on CUDA it lies in this order already
            y = self.view(x, size, order)
            y.is_by_position = False
            return y
        return self.new(size, x.width, x.is_float, order)

    def call(
        self,
        rule: Backward,
        operands: Sequence[Tensor],
        outputs: Sequence[Tensor],
        in_place: bool = False,
    ) -> None:
        """Note a layer that has made its outputs, and keep what its backward pass needs."""
        width = outputs[0].width
        wanting = [x for x in operands if x.needs_gradient]
        results = [y for y in outputs if y.is_float]
        if wanting and results and self.has_gradient and rule.gradient is not Gradient.NONE:
            for y in results:
                y.needs_gradient = True
            kept = self._keep(rule, operands, outputs, in_place)
            scratch = rule.backward_scratch * width
            self.done.append(
                Done(self.layer, wanting, results, kept, rule.gradient, scratch, self.checkpoint)
            )
        self.books.note("forward", self.layer, rule.forward_scratch * width)

    def _keep(
        self, rule: Backward, operands: Sequence[Tensor], outputs: Sequence[Tensor], in_place: bool
    ) -> list[Storage]:
        tensors = _operands_kept(rule.keeps, operands)
        kept = [x.storage for x in tensors]
        if in_place and tensors and tensors[0] is operands[0]:  # it is about to be overwritten
            kept[0] = Storage(tensors[0].size * tensors[0].width, self.checkpoint)
        if Keeps.OUTPUT in rule.keeps:
            kept.append(outputs[0].storage)
        for values, dtype in rule.extras:
            width = BYTES_PER_VALUE[dtype] if dtype else outputs[0].width
            kept.append(Storage(values * width, self.checkpoint))
        if self.checkpoint:
            # What comes from outside is kept. All else is computed again from that.
            outside = [x.storage for x in operands if x.storage.checkpoint != self.checkpoint]
            inside = [storage for storage in kept if storage.checkpoint == self.checkpoint]
            self._put_off.setdefault(self.checkpoint, []).extend(inside)
            self._note_kept(sum([self.books.keep(storage) for storage in outside]))
            return [*inside, *outside]
        self._note_kept(sum([self.books.keep(storage) for storage in kept]))
        return kept

    def _note_kept(self, size: int) -> None:
        if size:
            self.kept_by[self.layer] = self.kept_by.get(self.layer, 0) + size

    # The backward pass

    def backward(self, outputs: Sequence[Tensor], retains: bool = False) -> None:
        """From a loss that is the sum of the outputs' means. With `retains`, all stays kept."""
        books = self.books
        for y in outputs:
            if y.needs_gradient:
                self._accumulate(y, self._held(y.size * y.width))
        recomputed = 0
        for done in reversed(self.done):
            arriving = [y.gradient for y in done.outputs if y.gradient]
            if not arriving:
                continue
            if done.checkpoint and done.checkpoint != recomputed:
                recomputed = done.checkpoint
                for storage in self._put_off.pop(recomputed, ()):
                    books.keep(storage)
            self.run_backward(done, arriving, retains)

    def run_backward(self, done: Done, arriving: list[Storage], retains: bool) -> None:
        books = self.books
        gradients = [self._gradient_for(x, done, arriving[0]) for x in done.inputs]
        books.note("backward", done.layer, done.scratch)
        for storage in arriving:
            books.release(storage)
        for y in done.outputs:
            y.gradient = None
        if not retains:
            self._let_go(done)
        for x, gradient in zip(done.inputs, gradients, strict=True):
            self._accumulate(x, gradient)

    def _let_go(self, done: Done) -> None:
        while done.kept:
            storage = done.kept.pop()
            if storage.keepers:  # a checkpoint may never have computed it again
                self.books.let_go(storage)

    def drop_unreachable(self, held: Iterable[Tensor]) -> None:
        """Autograd lets go of a call once no tensor that is still held comes from it."""
        reachable, left = set(held), []
        for done in reversed(self.done):
            if reachable.isdisjoint(done.outputs):
                self._let_go(done)
            else:
                reachable.update(done.inputs)
                left.append(done)
        self.done = left[::-1]

    def clear_gradients(self, weights: Iterable[Tensor]) -> None:
        for x in weights:
            if x.gradient:
                self.books.release(x.gradient)
                self.books.gradients -= allocated(x.size * x.width)
                x.gradient = None

    def _gradient_for(self, x: Tensor, done: Done, arriving: Storage) -> Storage:
        y = done.outputs[0]
        is_passed_on = done.gradient is Gradient.PASSED_ON and x.size == y.size
        if (is_passed_on or done.gradient is Gradient.SLICED) and x.width == y.width:
            self.books.hold(arriving)
            return arriving
        return self._held(x.size * x.width)

    def _held(self, size: int) -> Storage:
        storage = Storage(size)
        self.books.hold(storage)
        return storage

    def _accumulate(self, x: Tensor, gradient: Storage) -> None:
        """Add a gradient to the one that a tensor has. Only its sole holder may write into it."""
        books, earlier = self.books, x.gradient
        if earlier is None and not x.is_weight:
            x.gradient = gradient
            return
        if earlier is None:
            x.gradient = self._held(x.size * x.width)
            books.gradients += allocated(x.size * x.width)
        elif earlier.holders > 1 or earlier.bytes > allocated(x.size * x.width):
            x.gradient = self._held(x.size * x.width)
            books.release(earlier)
        books.release(gradient)


def _operands_kept(keeps: Keeps, operands: Sequence[Tensor]) -> list[Tensor]:
    if Keeps.INPUTS in keeps:
        return list(operands)
    if Keeps.FACTORS not in keeps:
        return []
    wanting = sum([x.needs_gradient for x in operands])
    return [x for x in operands if wanting > x.needs_gradient]
