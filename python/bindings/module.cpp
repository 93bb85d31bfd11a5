#include "python/bindings/module.h"

NB_MODULE(_core, module) {  // NOLINT: the macro's own code
  // PyTorch's dispatcher may hold an override until after the interpreter has gone.
  nanobind::set_leak_warnings(false);
  module.attr("__version__") = AOE_VERSION;
  aoe::python::bind_support(module);
  aoe::python::bind_recorder(module);
  aoe::python::bind_eager_mode(module);
  aoe::python::bind_graph_mode(module);
  aoe::python::bind_session(module);
}
