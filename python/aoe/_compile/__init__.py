"""Graph mode: the back end of `torch.compile(model, backend="aoe")`.

`attention` and `output_loss` put AOE's own operators into Dynamo's graph. `backend` has AOTAutograd
trace that, and `rewrites` edits the resulting FX graphs. Each becomes an `AtenGraph`, inside a
`CompiledGraph`. At a new shape, `shapes` decides whether to compile, and `layers` may cut the graph
into parts that repeat. A `SizedGraph` then goes to the C++ planner, which divides it into regions
and calls that stay with PyTorch, and `wrapper` writes the Python function that runs those in order.
`in_place` finds the calls there that may overwrite an operand.
"""
