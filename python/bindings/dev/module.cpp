// The extension module `aoe._dev`, for tests and benchmarks. `python/aoe/_dev.pyi` describes it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <utility>

#include "compiler/peak.h"
#include "compiler/plan/bank_location.h"
#include "graph/analysis/cost.h"
#include "graph/key.h"
#include "python/bindings/eager/router.h"
#include "subgraph_dump/format.h"
#include "subgraph_dump/workload.h"

namespace aoe::python {
namespace {

namespace nb = nanobind;

nb::dict read_workload(const std::filesystem::path& folder, bool fused) {
  const dump::Workload workload =
      dump::read_workload(folder, fused ? aten::Mode::Graph : aten::Mode::Eager);
  nb::list tasks;
  for (const dump::Task& task : workload.tasks) {
    nb::dict row;
    row["key"] = graph::make_key(task.subgraph, workload.threads).text();
    row["calls"] = task.calls;
    row["ops"] = task.ops;
    if (task.origin) {
      row["call"] = dump::to_text(task.origin->call);
      row["part"] = task.origin->part;
    }
    tasks.append(row);
  }
  nb::list untunable;
  for (const auto& [op, reason, calls] : workload.untunable) {
    untunable.append(nb::make_tuple(op, reason, calls));
  }
  nb::dict result;
  result["tasks"] = tasks;
  result["untunable"] = untunable;
  result["problems"] = workload.input_errors;
  return result;
}

aten::Part first_part(const std::string& call) {
  auto lowered = aten::lower(dump::parse_call(call));
  if (const auto* refusal = std::get_if<aten::Refusal>(&lowered)) {
    throw std::invalid_argument(refusal->reason);
  }
  return std::move(std::get<aten::Lowering>(lowered).parts.at(0));
}

auto describe_part(const std::string& call) {
  const graph::Subgraph subgraph = first_part(call).subgraph;
  return std::tuple{graph::op_name(subgraph), graph::describe(subgraph), graph::flops(subgraph),
                    graph::buffer_bytes(subgraph), compiler::unsupported(subgraph)};
}

/// The kernel of a call's first part.
struct CompiledPart {
  aten::Part part;
  std::string tiling;
  std::string source;
  runtime::Kernel kernel;
};

/// A call, whether to use the bank's tiling and not the default, and which argument is constant.
using Request = std::tuple<std::string, bool, std::optional<std::size_t>>;

std::vector<CompiledPart> compile_parts(const std::vector<Request>& requests, int threads) {
  const support::Environment environment = support::read_environment();
  const compiler::Target target = plan::target_for(target::host_chip(), threads, environment);
  const bank::Snapshot bank{plan::locate_bank(environment, bank::Purpose::Reuse)};
  const bank::Snapshot empty;
  std::vector<std::tuple<aten::Part, std::string, std::string>> chosen;
  std::vector<std::string> sources;
  for (const auto& [call, tuned, constant] : requests) {
    aten::Part part = first_part(call);
    graph::Subgraph& subgraph = part.subgraph;
    const std::vector<graph::ValueId> buffers = graph::buffer_values(subgraph);
    for (std::size_t i = 0; i < part.inputs.size(); ++i) {
      if (part.inputs[i].index == constant)
        subgraph.values[buffers[i]].role = graph::Role::Constant;
    }
    const plan::Selection selection = plan::select_tiling(tuned ? bank : empty, {subgraph, target});
    sources.push_back(compiler::KernelGenerator(subgraph, target).generate(selection.tiling).body);
    std::string tiling = search::format_tiling(compiler::KernelGenerator(subgraph, target).space(),
                                               selection.tiling);
    chosen.emplace_back(std::move(part), std::move(tiling), plan::name_of(selection.origin));
  }
  const std::vector<toolchain::LoadedKernel> loaded =
      toolchain::KernelCache{environment, target.chip.isa()}.load_all(
          sources, toolchain::Compiler{environment, target.chip.isa()});
  std::vector<CompiledPart> compiled;
  for (std::size_t i = 0; i < loaded.size(); ++i) {
    const auto& [part, tiling, source] = chosen[i];
    const std::optional<runtime::Kernel>& kernel = loaded[i].kernel;
    if (!kernel) throw std::runtime_error(graph::describe(part.subgraph) + ": " + loaded[i].error);
    compiled.push_back({part, tiling, source, *kernel});
  }
  return compiled;
}

/// A kernel with its buffers, whose constants are prepared. The caller keeps the buffers alive.
class BoundKernel {
 public:
  BoundKernel(runtime::Kernel kernel, std::vector<void*> buffers, std::vector<float> scalars,
              int threads)
      : kernel_(std::move(kernel)),
        buffers_(std::move(buffers)),
        scalars_(std::move(scalars)),
        threading_{runtime::Pool::OpenMp, threads},
        prepared_(kernel_.prepare(buffers_.data(), threading_)) {}

  void run() const { kernel_.run(buffers_.data(), scalars_.data(), threading_, &prepared_); }

  /// Runs every task on this thread, and returns their times by stage.
  [[nodiscard]] std::vector<std::vector<double>> task_seconds() const {
    const runtime::KernelNeeds needs = kernel_.needs();
    const runtime::Memory shared(needs.shared_bytes);
    const runtime::Memory local(needs.local_bytes);
    std::int64_t fault = 0;
    const runtime::KernelCall call{buffers_.data(), scalars_.data(), prepared_.data(),
                                   shared.data(), &fault};
    std::vector<std::vector<double>> seconds;
    // The first pass takes the scratch's page faults.
    for (int pass = 0; pass < kPasses; ++pass) {
      seconds.resize(needs.tasks.size());
      for (auto stage = kernel_.header().preparing_stages; stage < std::ssize(seconds); ++stage) {
        seconds[stage].resize(needs.tasks[stage], std::numeric_limits<double>::infinity());
        for (std::int64_t task = 0; task < needs.tasks[stage]; ++task) {
          const double start = support::now_s();
          kernel_.entry()(&call, stage, task, local.data());
          seconds[stage][task] = std::min(seconds[stage][task], support::now_s() - start);
        }
      }
    }
    return seconds;
  }

 private:
  static constexpr int kPasses = 3;
  runtime::Kernel kernel_;
  std::vector<void*> buffers_;
  std::vector<float> scalars_;
  runtime::Threading threading_;
  runtime::Memory prepared_;
};

BoundKernel bind(const CompiledPart& compiled, const nb::list& arguments, const nb::list& results,
                 int threads) {
  std::vector<void*> buffers;
  for (const auto* slots : {&compiled.part.inputs, &compiled.part.outputs}) {
    for (const aten::Slot& slot : *slots) {
      const nb::list& tensors = slot.kind == aten::Slot::Argument ? arguments : results;
      buffers.push_back(PyLong_AsVoidPtr(tensors[slot.index].attr("data_ptr")().ptr()));
    }
  }
  std::vector<float> scalars(compiled.part.scalars.size());
  std::ranges::transform(compiled.part.scalars, scalars.begin(),
                         [&](std::size_t index) { return nb::cast<float>(arguments[index]); });
  return {compiled.kernel, std::move(buffers), std::move(scalars), threads};
}

/// `aoe._core` binds `Router`. The two modules share their types through one nanobind domain.
std::shared_ptr<Router> router_of(const CompiledPart& compiled) {
  return single_kernel_router(compiled.kernel);
}

/// Measures the chip's peak with a kernel that does nothing but multiply-adds.
class Peak {
 public:
  explicit Peak(int threads)
      : kernel_(toolchain::compile_kernel(
            compiler::peak_kernel({target::host_chip(), threads}).text())),
        sink_(kFloatsPerTask * static_cast<std::size_t>(threads)),
        threads_(threads) {}

  double flops_per_s() {
    const BoundKernel bound{kernel_, {sink_.data()}, {}, threads_};
    const double start = support::now_s();
    bound.run();
    return threads_ * compiler::kPeakFlopsPerTask / (support::now_s() - start);
  }

 private:
  static constexpr std::size_t kFloatsPerTask = 64;
  runtime::Kernel kernel_;
  std::vector<float> sink_;
  int threads_;
};

void bind_dev(nb::module_& module) {
  module.def("read_workload", read_workload);
  nb::class_<BoundKernel>(module, "BoundKernel")
      .def("run", &BoundKernel::run)
      .def("task_seconds", &BoundKernel::task_seconds);
  nb::class_<CompiledPart>(module, "CompiledPart")
      .def_ro("tiling", &CompiledPart::tiling)
      .def_ro("source", &CompiledPart::source)
      .def("router", router_of)
      .def("bind", bind);
  module.def("describe_part", describe_part);
  module.def("compile_parts", compile_parts);
  nb::class_<Peak>(module, "Peak").def(nb::init<int>()).def("flops_per_s", &Peak::flops_per_s);
}

}  // namespace
}  // namespace aoe::python

NB_MODULE(_dev, module) {  // NOLINT: the macro's own code
  aoe::python::bind_dev(module);
}
