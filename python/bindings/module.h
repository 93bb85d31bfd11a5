// The parts of the extension module `aoe._core`. `python/aoe/_core.pyi` lists what they define.
#pragma once

#include <nanobind/nanobind.h>

namespace aoe::python {

void bind_support(nanobind::module_& module);
void bind_recorder(nanobind::module_& module);
void bind_eager_mode(nanobind::module_& module);
void bind_graph_mode(nanobind::module_& module);
void bind_session(nanobind::module_& module);

}  // namespace aoe::python
