// Binds `runtime::Session`, for `aoe.Session`.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <deque>
#include <stdexcept>

#include "python/bindings/module.h"
#include "runtime/om/table.h"
#include "runtime/session/session.h"

namespace aoe::python {
namespace {

namespace nb = nanobind;

using PortTuple = std::tuple<std::string, std::string, std::vector<std::int64_t>>;

/// Holds an array's buffer, so that no other thread can resize or free it.
class HeldArray {
 public:
  HeldArray(nb::handle array, int flags) {
    if (PyObject_GetBuffer(array.ptr(), &view_, flags) != 0) throw nb::python_error();
  }
  HeldArray(const HeldArray&) = delete;
  HeldArray& operator=(const HeldArray&) = delete;
  ~HeldArray() { PyBuffer_Release(&view_); }

  [[nodiscard]] const Py_buffer& view() const { return view_; }

 private:
  Py_buffer view_{};
};

std::vector<void*> hold_arrays(const nb::list& arrays, const std::vector<runtime::Port>& ports,
                               int flags, std::deque<HeldArray>& held) {
  std::vector<void*> buffers;
  buffers.reserve(ports.size());
  for (const runtime::Port& port : ports) {
    const Py_buffer& view = held.emplace_back(arrays[buffers.size()], flags).view();
    if (view.len != port.bytes()) throw std::invalid_argument(port.name + " has the wrong size");
    buffers.push_back(view.buf);
  }
  return buffers;
}

void run_session(const runtime::Session& session, std::size_t specialisation,
                 const nb::list& inputs, const nb::list& outputs) {
  const auto& one = session.contents().specialisations.at(specialisation);
  std::deque<HeldArray> held;
  const std::vector<void*> read = hold_arrays(inputs, one.inputs, PyBUF_SIMPLE, held);
  const std::vector<void*> written = hold_arrays(outputs, one.outputs, PyBUF_WRITABLE, held);
  const nb::gil_scoped_release unlocked;
  session.run(specialisation, read, written);
}

std::size_t select_specialisation(const runtime::Session& session,
                                  const std::vector<PortTuple>& inputs) {
  std::vector<runtime::InputSpec> given;
  given.reserve(inputs.size());
  for (const auto& [name, dtype, shape] : inputs) given.push_back({name, dtype, shape});
  return session.select(given);
}

auto ports_of_session(const runtime::Session& session, bool outputs) {
  std::vector<std::vector<PortTuple>> all;
  for (const auto& one : session.contents().specialisations) {
    std::vector<PortTuple>& ports = all.emplace_back();
    for (const runtime::Port& port : outputs ? one.outputs : one.inputs) {
      ports.emplace_back(port.name, port.dtype, port.shape);
    }
  }
  return all;
}

}  // namespace

void bind_session(nb::module_& module) {
  using runtime::Session;
  nb::class_<Session>(module, "Session")
      .def(nb::init<std::filesystem::path, int, std::optional<int>>(), nb::arg("path"),
           nb::arg("threads"), nb::arg("device").none(), nb::call_guard<nb::gil_scoped_release>())
      .def_prop_ro("threads", &Session::threads)
      .def("describe", [](const Session& session) { return describe(session.contents()); })
      .def("ports", ports_of_session)
      .def("output_position", &Session::output_position)
      .def("select", select_specialisation)
      .def("run", run_session);
}

}  // namespace aoe::python
