// The extension module `aoe._core`. `aoe/_core.pyi` describes it.
#include <nanobind/nanobind.h>

#include "python/bindings/benchmark.h"
#include "python/bindings/dump.h"
#include "python/bindings/eager_mode.h"
#include "python/bindings/graph_mode.h"
#include "python/bindings/session.h"
#include "python/bindings/support.h"

NB_MODULE(_core, module) {  // NOLINT: the macro's own code
  // PyTorch's dispatcher may hold an override until after the interpreter has gone.
  nanobind::set_leak_warnings(false);
  module.attr("__version__") = AOE_VERSION;
  aoe::python::bind_support(module);
  aoe::python::bind_dump(module);
  aoe::python::bind_eager_mode(module);
  aoe::python::bind_graph_mode(module);
  aoe::python::bind_benchmark(module);
  aoe::python::bind_session(module);
}
