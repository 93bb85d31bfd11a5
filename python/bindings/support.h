// Escaped messages, scratch folders and the job's cores, for the Python side.
#pragma once

#include <nanobind/nanobind.h>

namespace aoe::python {

void bind_support(nanobind::module_& module);

}  // namespace aoe::python
