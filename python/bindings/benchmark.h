// The private bindings behind tools/bench/operators.py.
#pragma once

#include <nanobind/nanobind.h>

namespace aoe::python {

void bind_benchmark(nanobind::module_& module);

}  // namespace aoe::python
