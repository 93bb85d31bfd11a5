// Binds `runtime::Session`, for `aoe.Session`.
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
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
                                  const std::vector<PortTuple>& inputs, bool cached) {
  std::vector<runtime::InputSpec> given;
  given.reserve(inputs.size());
  for (const auto& [name, dtype, shape] : inputs) given.push_back({name, dtype, shape});
  return session.select(given, cached);
}

/// An output's dtype, shape and bytes.
using OutputTuple = std::tuple<std::string_view, graph::Dims, nb::ndarray<nb::numpy, std::uint8_t>>;

/// `arrays` are those that `inputs` describe. An output that the cache has kept is None.
std::vector<std::optional<OutputTuple>> compute_outputs(const runtime::Session& session,
                                                        const std::vector<PortTuple>& inputs,
                                                        const nb::list& arrays,
                                                        runtime::Cache* cache,
                                                        const std::vector<std::size_t>& wanted) {
  for (const auto& [input, output] : session.cached_pairs()) {
    if (cache == nullptr || std::ranges::count(wanted, output) == 0) continue;
    throw std::invalid_argument("the output \"" +
                                session.contents().specialisations[0].outputs[output].name +
                                "\" stays in the cache. Run without one to get it.");
  }
  const std::size_t chosen = select_specialisation(session, inputs, cache != nullptr);
  std::vector<host::Value> values(session.contents().specialisations[chosen].inputs.size());
  std::deque<HeldArray> held;
  for (const auto& [name, dtype, shape] : inputs) {
    const Py_buffer& view = held.emplace_back(arrays[held.size()], PyBUF_SIMPLE).view();
    const host::Value& value = values[session.input_position(name)] =
        runtime::borrow(dtype, shape, view.buf);
    if (view.len != value.bytes()) throw std::invalid_argument(name + " has the wrong size");
  }
  {
    const nb::gil_scoped_release unlocked;
    values = session.run(chosen, values, cache);
  }
  std::vector<std::optional<OutputTuple>> outputs(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    const host::Value& value = values[i];
    if (!value.data) continue;
    const nb::capsule owner(new std::shared_ptr<char>(value.data), [](void* data) noexcept {
      delete static_cast<std::shared_ptr<char>*>(data);
    });
    outputs[i].emplace(runtime::find_element_type(value.type)->name, value.shape,
                       nb::ndarray<nb::numpy, std::uint8_t>(
                           value.data.get(), {static_cast<std::size_t>(value.bytes())}, owner));
  }
  return outputs;
}

/// Each port also has the names of its sizes.
auto ports_of_session(const runtime::Session& session, bool outputs) {
  std::vector<
      std::vector<std::tuple<std::string, std::string, graph::Dims, std::vector<std::string>>>>
      all;
  for (const auto& one : session.contents().specialisations) {
    auto& ports = all.emplace_back();
    for (const runtime::Port& port : outputs ? one.outputs : one.inputs) {
      ports.emplace_back(port.name, port.dtype,
                         port.any_rank ? graph::Dims(port.size_names.size(), -1) : port.shape,
                         port.size_names);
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
      .def_prop_ro("interpreted",
                   [](const Session& session) {
                     return session.contents().specialisations.front().interpreted != nullptr;
                   })
      .def("run", run_session)
      .def("compute", compute_outputs, nb::arg("inputs"), nb::arg("arrays"),
           nb::arg("cache").none(), nb::arg("wanted"));
  nb::class_<runtime::Cache>(module, "Cache")
      .def(nb::init<const Session&>())
      .def("copy", [](const runtime::Cache& cache) { return new runtime::Cache(cache); });
}

}  // namespace aoe::python
