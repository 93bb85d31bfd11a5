// What `aoe.Session` needs of the runtime.
#pragma once

#include <nanobind/nanobind.h>

namespace aoe::python {

void bind_session(nanobind::module_& module);

}  // namespace aoe::python
