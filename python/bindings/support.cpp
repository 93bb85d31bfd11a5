// Binds escaped messages, scratch folders and the job's cores.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include <exception>
#include <optional>
#include <stdexcept>

#include "compiler/toolchain/scratch_folder.h"
#include "python/bindings/module.h"
#include "runtime/early_fork.h"
#include "support/text.h"
#include "target/affinity.h"

namespace aoe::python {
namespace {

namespace nb = nanobind;

/// Translates exceptions as nanobind does, but escapes control characters in the message.
void translate_escaped(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, support::escape_controls(error.what()).c_str());
  } catch (const std::runtime_error& error) {
    PyErr_SetString(PyExc_RuntimeError, support::escape_controls(error.what()).c_str());
  }
}

struct ScratchContext {
  std::optional<toolchain::ScratchFolder> folder;
};

}  // namespace

void bind_support(nb::module_& module) {
  nb::register_exception_translator(translate_escaped);
  module.def("note_early_fork", runtime::note_early_fork);
  module.def("escape_controls", [](const nb::bytes& text) {
    return support::escape_controls({text.c_str(), text.size()});
  });
  module.def("job_cores_variable", target::job_cores_variable);
  nb::class_<ScratchContext>(module, "ScratchFolder")
      .def(nb::init<>())
      .def("__enter__", [](ScratchContext& self) { return self.folder.emplace().path(); })
      .def("__exit__", [](ScratchContext& self, const nb::args&) { self.folder.reset(); });
}

}  // namespace aoe::python
