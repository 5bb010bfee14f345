"""Writing a graph as a short spec, with a block for each module that is worth one.

`calls` finds the tree of module calls, and `forms` parts a layer's settings into a pattern and its
numbers. `bodies` lists what each call holds, and `templates` gathers the calls that one block can
stand for. `variables` expresses what differs between them, `writing` makes the spec, and `fold`
accepts it only if it expands to the graph again.
"""
