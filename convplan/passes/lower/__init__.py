"""Lowering: passes that spell a network out in the plainer layers that a target has.

Each pass takes a graph without errors, and returns another that computes the same. A target picks
the passes that it needs, in this order:

    name_weights, fix_sizes, split_activations    basics.py
    in_float32                                    types.py
    explicit_pads                                 pads.py
    separate_weights                              weights.py
    move_channels                                 layout.py
    explicit_casts                                types.py
    decompose                                     kinds.py

The layer that does a layer's main work keeps its name, and the others are called `NAME/ROLE`.
"""
