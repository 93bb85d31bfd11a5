// Recording a step, and reading a dump, from Python.
#pragma once

#include <nanobind/nanobind.h>

namespace aoe::python {

void bind_dump(nanobind::module_& module);

}  // namespace aoe::python
