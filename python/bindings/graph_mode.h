// The part of `aoe._core` that the `torch.compile` back end uses.
#pragma once

#include <nanobind/nanobind.h>

namespace aoe::python {

void bind_graph_mode(nanobind::module_& module);

}  // namespace aoe::python
