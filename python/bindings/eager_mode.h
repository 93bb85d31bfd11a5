// What `aoe.enable()` and the race put in the place of PyTorch's kernels.
#pragma once

#include <nanobind/nanobind.h>

namespace aoe::python {

void bind_eager_mode(nanobind::module_& module);

}  // namespace aoe::python
