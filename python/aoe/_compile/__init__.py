"""Graph mode: the back end of `torch.compile(model, backend="aoe")`.

`backend` has AOTAutograd trace the model, and `rewrites` edits the FX graphs. Each becomes an
`AtenGraph`, inside a `CompiledGraph`. At a new shape, `shapes` decides whether to compile. If so, a
`SizedGraph` goes to the C++ planner, which divides it into regions and calls that stay with
PyTorch, and `wrapper` writes the Python function that runs those in order.
"""
