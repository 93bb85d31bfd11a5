// Binds the overrides that `aoe.enable()` and the race put in place of PyTorch's kernels.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "python/bindings/eager/override.h"
#include "python/bindings/module.h"
#include "runtime/device/device.h"
#include "support/read_file.h"
#include "target/chip.h"

namespace aoe::python {
namespace {

namespace nb = nanobind;
namespace fs = std::filesystem;

target::Chip chip_of(std::optional<int> gpu) {
  return gpu ? runtime::find_chip(target::GpuApi::Cuda, *gpu) : target::host_chip();
}

std::shared_ptr<Router> bank_router(const std::vector<std::shared_ptr<KernelSelector>>& devices) {
  return std::make_shared<Router>(
      [devices](const graph::Subgraph& subgraph, std::size_t, Placement placement) {
        return devices.at(static_cast<std::size_t>(placement.device))
            ->choose(subgraph, placement.threads);
      });
}

std::shared_ptr<Router> race_router(const fs::path& library, std::optional<int> gpu) {
  if (!gpu) return single_kernel_router(runtime::Kernel(library));
  return single_kernel_router(resident_kernel(chip_of(gpu), support::read_file(library)));
}

auto stats_rows(const Router& router) {
  std::vector<std::tuple<bool, std::string, std::string, std::string, std::string, std::int64_t>>
      rows;
  for (const auto& [entry, calls] : router.stats()) {
    rows.emplace_back(entry.generated, entry.op, entry.call, entry.key, entry.note, calls);
  }
  return rows;
}

}  // namespace

void bind_eager_mode(nb::module_& module) {
  nb::class_<KernelSelector>(module, "KernelSelector")
      .def(
          "__init__",
          [](KernelSelector* self, bool force, std::optional<int> gpu) {
            std::construct_at(self, force, chip_of(gpu));
          },
          nb::arg(), nb::arg().none())
      .def("operators", &KernelSelector::operators)
      .def("take_warnings", &KernelSelector::take_warnings);
  nb::class_<Router>(module, "Router")
      .def_ro("generated_calls", &Router::generated_calls)
      .def_ro("fallback_calls", &Router::fallback_calls)
      .def("stats", stats_rows);
  module.def("bank_router", bank_router);
  module.def("race_router", race_router, nb::arg(), nb::arg().none());
  module.def("gpu_count", [] { return runtime::list_devices(target::GpuApi::Cuda).size(); });
  nb::class_<Override>(module, "Override")
      .def(nb::init<std::shared_ptr<Router>, nb::object>())
      .def("__call__", &Override::operator());
}

}  // namespace aoe::python
