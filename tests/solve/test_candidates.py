"""A graph that is resized must be the one that a new expansion gives."""

import pytest

from convplan.diagnostics import SpecError
from convplan.network.opening import open_as_spec
from convplan.network.options import Choices
from convplan.planner.count import Tally
from convplan.planner.expand import expand
from convplan.solve.candidates import CandidateGraphs

CONV = {"type": "conv", "name": "first", "filters": "${width}", "kernel": 3}
FLATTEN = {"type": "flatten"}
DENSE = {"type": "dense", "units": 4}


def request_for(layers, **keys):
    spec = {
        "input": {"shape": [3, "${size}", "${size}"], "layout": "CHW"},
        "vars": {"size": 8, "width": 3},
        "layers": layers,
    }
    return open_as_spec(spec | keys, Choices()).request


def outcome(make_graph, argument):
    try:
        graph = make_graph(argument)
    except SpecError as error:
        return list(error.diagnostics)
    return graph.errors or (Tally(graph).totals(), [(x.name, x.shape) for x in graph.values()])


@pytest.mark.parametrize(
    ("layers", "keys"),
    [
        ([CONV, {"type": "global_avg_pool"}, DENSE], {}),
        ([CONV, FLATTEN, {"type": "dense", "units": "${in_channels}"}], {}),
        ([CONV, {"type": "dense", "units": "${size}"}], {}),
        ([CONV, {**CONV, "name": "second", "when": "${shape('first')[1] > 6}"}], {}),
        ([CONV, {**CONV, "name": "second", "weights_from": "first"}], {}),
        ([{**CONV, "filters": "${half}"}], {"vars": {"size": 8, "width": 3, "half": "${size//2}"}}),
        ([{"type": "b"}], {"blocks": {"b": {"layers": [{**CONV, "filters": "${size}"}]}}}),
        ([CONV], {"conditions": ["${size < 10}"]}),
    ],
)
def test_each_candidate_is_as_if_expanded_alone(layers, keys):
    request = request_for(layers, **keys)
    graphs = CandidateGraphs(request)
    for size in (8, 12, 2, 9, 0, 16, 5):
        for width in (3, 6):
            values = {"size": size, "width": width}
            assert outcome(graphs.graph, values) == outcome(expand, request._replace(vars=values))


def test_candidates_that_differ_only_in_size_share_a_graph():
    graphs = CandidateGraphs(request_for([CONV]))
    first = graphs.graph({"size": 8, "width": 4})
    assert graphs.graph({"size": 8, "width": 5}) is not first
    assert graphs.graph({"size": 12, "width": 4}) is first
    assert first.nodes[0].shape.dims == (4, 10, 10)
