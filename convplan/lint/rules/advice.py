"""Notes on design. Good networks break these often, so they are off unless selected."""

from collections.abc import Iterator

from convplan.layers.activation import activation_of
from convplan.layers.conv import Conv, Projection
from convplan.layers.resize import Upsample
from convplan.lint.context import Context
from convplan.lint.rules.registry import Hit, hit, rule
from convplan.text import dims


@rule("shrinking-channels", "note", "32x32x3:HWC conv:64,k=3 relu conv:16,k=3")
def shrinking_channels(context: Context) -> Iterator[Hit]:
    """A convolution has fewer filters than it gets channels.

    Channels usually grow with depth, as sizes shrink. A 1×1 convolution is not counted: narrowing
    is what it is for.
    """
    for node, layer, x, y in context.of(Conv):
        wide = node.type == "conv" and layer.macs([x], y) > y.size * x.channels
        if wide and y.channels < x.channels and node.inputs[0].producer.inputs:
            message = f"narrows {x.channels} channels to {y.channels}"
            yield hit(node, message, "filters", "channels usually grow with depth")


@rule("growing-size", "note", "32x32x3:HWC conv:8,k=3,p=full")
def growing_size(context: Context) -> Iterator[Hit]:
    """A layer makes the map larger.

    In a classifier, sizes usually shrink with depth. Decoders and generators do this on purpose.
    """
    for node, _, x, y in context.of(Projection, Upsample):
        if node.type != "dense" and any(map(int.__gt__, y.spatial, x.spatial)):
            message = f"grows the map from {dims(x.spatial)} to {dims(y.spatial)}"
            yield hit(node, message, "padding", "sizes usually shrink with depth")


@rule("linear-stack", "note", "64:C dense:32 dense:10", code_help="put an activation between them")
def linear_stack(context: Context) -> Iterator[Hit]:
    """Two linear layers follow each other with no activation between.

    Together they can compute no more than one could. Factorised layers do this to save work.
    """
    linear = ("dropout", "identity", "flatten", "reshape", "batch_norm", "avg_pool")
    for node, _, _, _ in context.of(Projection):
        source = node.inputs[0].producer
        while source.layer and source.type in linear and activation_of(source.layer) == "identity":
            source = source.inputs[0].producer
        if isinstance(source.layer, Projection) and source.layer.activation == "identity":
            message = f"follows {context.label(source)} with no activation between"
            help = f'give {context.label(source)} one, such as activation = "relu"'
            yield hit(node, message, "type", help)


@rule("dominant-layer", "note", "32x32x3:HWC conv:8,k=3 conv:8,k=3 flatten dense:10")
def dominant_layer(context: Context) -> Iterator[Hit]:
    """One of three or more layers with weights holds over half of all parameters.

    Most often it is a dense layer after a flatten, and global pooling would make it small.
    """
    plan = context.plan
    weighted = [layer for layer in plan.layers if layer.params]
    if not plan.complete or len(weighted) < 3:
        return
    for layer in weighted:
        if 2 * layer.params > plan.totals.params:
            message = f"holds {layer.params / plan.totals.params:.0%} of the parameters"
            help = "shrink its input, by pooling for instance, or make it narrower"
            yield hit(layer.node, message, "type", help)


@rule("oversized-field", "note", "8:L conv:4,k=9,d=4,p=same")
def oversized_field(context: Context) -> Iterator[Hit]:
    """A layer's receptive field is more than twice the input on every axis.

    From there on, wider kernels and further strides see little but padding.
    """
    size = max((n for x in context.plan.inputs.values() for n in x.spatial), default=0)
    for layer in context.plan.layers:
        if layer.receptive_field and min(layer.receptive_field) > 2 * size:
            message = (
                f"has a receptive field of {dims(layer.receptive_field)} on an input of {size}"
            )
            help = "use fewer strides or less dilation, or a larger input"
            yield hit(layer.node, message, "type", help)
            return
