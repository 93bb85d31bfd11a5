// Binds the recorder, which collects the calls of a step and writes them as a dump.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "frontend/aten/single_call/lower.h"
#include "python/bindings/module.h"
#include "runtime/device/device.h"
#include "subgraph_dump/folder.h"
#include "subgraph_dump/format.h"
#include "subgraph_dump/redact.h"
#include "target/chip.h"

namespace aoe::python {
namespace {

namespace nb = nanobind;
namespace fs = std::filesystem;

/// A `torch.device`'s type and index.
using TorchDevice = std::pair<std::string, int>;

std::string soc_version_of(const TorchDevice& device) {
  if (device.first != aten::kCuda) return target::host_chip().soc_version;
  try {
    return runtime::find_chip(target::GpuApi::Cuda, device.second).soc_version;
  } catch (const std::exception&) {
    return "";  // ROCm's devices are called "cuda" too.
  }
}

class Recorder {
 public:
  void add(const std::string& call,
           const std::vector<std::tuple<std::size_t, std::int64_t, bool>>& places,
           aten::Phase phase) {
    aten::Event event{dump::parse_call(call), {}, phase};
    for (const auto& [storage, offset, written] : places) {
      event.places.push_back({storage, offset, written});
    }
    step_.events.push_back(std::move(event));
  }

  void add_graph(const aten::TracedGraph& traced) { step_.graphs.push_back(traced); }

  void end_step(const std::vector<std::tuple<std::int64_t, bool, bool>>& storages) {
    for (const auto& [bytes, parameter, kept] : storages) {
      step_.storages.push_back({bytes, parameter, kept});
    }
    if (!step_.events.empty() || !step_.graphs.empty()) steps_.push_back(std::move(step_));
    step_ = {};
  }

  void write(const fs::path& folder, const TorchDevice& device, int threads,
             const std::string& release, int rank, std::optional<int> ranks, bool append) {
    aten::Recording recording{
        {aten::Mode::Eager, device.first, threads, release, rank, soc_version_of(device)}};
    if (auto earlier = append ? dump::read_recording(folder, rank) : std::nullopt) {
      recording.steps = std::move(earlier->steps);
      if (device.first == aten::kCpu && earlier->context.device == aten::kCuda) {
        recording.context.device = earlier->context.device;
        recording.context.soc_version = earlier->context.soc_version;
      }
    }
    for (aten::Step& step : std::exchange(steps_, {})) recording.steps.push_back(std::move(step));
    for (aten::Step& step : recording.steps) step = dump::redacted(std::move(step));
    if (std::ranges::any_of(recording.steps,
                            [](const auto& step) { return !step.graphs.empty(); })) {
      recording.context.mode = aten::Mode::Graph;
    }
    dump::write_recording(folder, recording, append ? std::nullopt : ranks);
  }

 private:
  aten::Step step_;
  std::vector<aten::Step> steps_;
};

}  // namespace

void bind_recorder(nb::module_& module) {
  nb::enum_<aten::Phase>(module, "Phase")
      .value("Forward", aten::Phase::Forward)
      .value("NoGrad", aten::Phase::NoGrad)
      .value("Backward", aten::Phase::Backward)
      .value("Optimizer", aten::Phase::Optimizer);
  nb::class_<Recorder>(module, "Recorder")
      .def(nb::init<>())
      .def("add", &Recorder::add)
      .def("add_graph", &Recorder::add_graph)
      .def("end_step", &Recorder::end_step)
      .def("write", &Recorder::write, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg());
  module.def("check_recording",
             [](const fs::path& folder, int rank) { dump::read_recording(folder, rank); });
  module.def("has_recording", dump::has_recording);
  module.def("eager_operators", aten::eager_operators);
  module.def("isolate", [](const std::string& call, std::size_t part) {
    return dump::to_text(aten::isolate(dump::parse_call(call), part));
  });
}

}  // namespace aoe::python
