from convplan.geometry import Shape
from convplan.graph.builder import Builder
from convplan.graph.propagate import propagate
from convplan.passes.rewriter import Rewrite, Rewriter, has_cost


def fold_relu(rewriter, node):
    if host := rewriter.sole_source(node.inputs[0], "conv"):
        rewriter.amend(host, activation="relu")
        return host.output
    return None


def relu6(rewriter, node):
    return rewriter.instead(node, "relu6", node.inputs).output


RULES = [Rewrite(("relu",), fold_relu), Rewrite(("clip",), relu6)]


def start():
    builder = Builder("net")
    x = builder.input("image", Shape((1, 3, 8, 8), "NCHW"))
    return builder, builder.layer("conv", [x], "stem", filters=4, kernel=3)


def test_the_old_graph_stays_and_names_lead_to_the_new_tensors():
    builder, x = start()
    with builder.group("act", "Act"):
        builder.graph.names["act"] = y = builder.layer("relu", [x])
    old = builder.finish([builder.layer("clip", [y], min=0, max=6)])
    new = Rewriter(old, RULES).run()
    assert [node.name for node in new.nodes] == ["stem", "relu61"]
    assert new.names["act"] is new.nodes[0].output
    assert new.outputs == {"clip1": new.nodes[1].output}
    assert (old.nodes[0].layer.activation, new.nodes[0].layer.activation) == ("identity", "relu")


def test_a_tensor_with_a_later_reader_is_not_read_once():
    builder, x = start()
    old = builder.finish([builder.layer("add", [builder.layer("relu", [x]), x])])
    assert [node.type for node in Rewriter(old, RULES).run().nodes] == ["conv", "relu", "add"]


def test_formulas_and_conditions_follow_the_new_tensors():
    builder, x = start()
    y = builder.layer("relu", [x])
    assert builder.size(y, 2) > 2
    z = builder.layer("upsample", [y], size=[builder.size(y, 2) * 2, 5])
    new = Rewriter(builder.finish([z]), RULES).run()
    shapes = propagate(new, {"image": Shape((1, 3, 12, 12), "NCHW")}).shapes
    assert shapes[new.nodes[-1].output].dims == (1, 4, 20, 5)
    assert [size.text(lambda x: x.name) for size in new.conditions.assumed] == [
        "shape('stem')[2] > 2"
    ]


def test_errors_and_shared_weights_are_carried_over():
    builder, x = start()
    kernel = x.producer.weight("kernel")
    y = builder.layer("conv", [x], "bad", filters=4, kernel=3, borrowed={"kernel": kernel})
    old = builder.finish([builder.layer("relu", [y])])
    new = Rewriter(old, RULES).run()
    assert new.errors == old.errors
    failed = new.failures[new.errors[0]].node
    assert failed is new.nodes[1]
    assert failed.borrowed["kernel"].producer is new.nodes[0]


def test_unread_layers_are_dropped_only_if_asked():
    builder, x = start()
    builder.layer("tanh", [builder.layer("conv", [x], filters=1, kernel=1)])
    old = builder.finish([x])
    assert len(Rewriter(old, []).run().nodes) == 3
    assert [node.type for node in Rewriter(old, [], has_cost).run().nodes] == ["conv", "conv"]
