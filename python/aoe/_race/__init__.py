"""The race worker, `python -m aoe._race [GPU]`: times generated kernels against PyTorch's own.

With the number of a CUDA device it takes calls on CUDA, and without one calls on the CPU.
It reads one JSON object a line from stdin, answers each with one line on stdout, and ends when
stdin does. Nothing else reaches stdout. Once PyTorch is loaded, which takes seconds, it writes

    {"protocol": 2, "framework": "2.13.0+cpu"}      or {"protocol": 2, "error": "why"}, and exits

A request:

    {"call": {...},           the object in aten::Origin::call
     "part": 0,               aten::Origin::part
     "threads": 2,
     "seconds": 0.3,          the time to spend; a slow operator still gets 3 rounds after a warm-up
     "kernels": ["/a.so"]}    compiled kernels of that part's subgraph; none times PyTorch alone

Its reply:

    {"framework": "2.13.0+cpu",
     "framework_us": [81.5, 80.9, 82.0],      the time of a call, in each round
     "kernels": [{"us": [40.2, 40.6, 39.9]}]}

Each kernel is timed in turn with PyTorch, through the path that `aoe.enable()` uses: the override,
the allocation of results and PyTorch's threads. The tuner decides who has won.
A kernel that does not load, or whose results or strides are not PyTorch's, has {"error": "why"} in
its place. A request that cannot be served is answered {"error": "why"}, and the worker goes on,
unless a crash has left its GPU unusable: then it exits without a reply.

A request to time a whole step, which `tuner/step/dump_step.cpp` writes:

    {"step": {"storages": [[bytes, is a parameter, outlives the step]],
              "calls": [...],         the eager calls, each as in a graph, with "in_optimizer"
              "graphs": [...],        as in a dump's manifest
              "predicted": false},    whether the graphs stand for the calls, or run beside them
     "compiled": false,       "after" compiles the graphs, and otherwise uses `aoe.enable()`
     "threads": 2,
     "most_bytes": 8000000000,
     "rounds": 2,             the least; with 0, PyTorch's side runs once, to warm up
     "seconds": 0.5,          the time to spend on rounds
     "limit_seconds": 3}      it overrides both

Its reply has a time for each round:

    {"before_ms": [...], "after_ms": [...],
     "penalty_ms": 0,         see `tuner/step/whole_step.h`
     "operators": {"aten.mm.default": {"before_ms": [...], "after_ms": [...], "penalty_ms": 0}},
     "left_out": ["c10d.allreduce_.default"],     the calls that could not be made
     "can_fall_back": true,   whether its graphs would be as fast as "before" on PyTorch
     "contention": 0.01}                          see `tuner/measure/measurement.h`
"""
