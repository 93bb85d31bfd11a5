#include "python/bindings/benchmark.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "compiler/plan/bank_location.h"
#include "graph/analysis/cost.h"
#include "graph/key.h"
#include "python/bindings/router.h"
#include "subgraph_dump/format.h"

namespace aoe::python {
namespace {

namespace nb = nanobind;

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
                    graph::buffer_bytes(subgraph), kernels::unsupported(subgraph)};
}

/// The kernel of a call's first part.
struct Compiled {
  aten::Part part;
  std::string tiling;
  std::string source;
  runtime::Kernel kernel;
};

/// A call; whether its tiling is the bank's or the default; and the argument that is constant.
using Request = std::tuple<std::string, bool, std::optional<std::size_t>>;

std::vector<Compiled> compile_parts(const std::vector<Request>& requests, int threads) {
  const support::Environment environment = support::read_environment();
  const kernels::Target target = plan::target_for(target::host_chip(), threads, environment);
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
    const plan::Selection selection = plan::select_tiling(tuned ? bank : empty, subgraph, target);
    sources.push_back(kernels::generate(subgraph, target, selection.tiling).body);
    std::string tiling =
        search::format_tiling(kernels::make_space(subgraph, target), selection.tiling);
    chosen.emplace_back(std::move(part), std::move(tiling), plan::name_of(selection.source));
  }
  const std::vector<toolchain::LoadedKernel> loaded =
      toolchain::KernelCache{environment, target.chip.isa}.load_all(
          sources, toolchain::Compiler{environment, target.chip.isa});
  std::vector<Compiled> compiled;
  for (std::size_t i = 0; i < loaded.size(); ++i) {
    const auto& [part, tiling, source] = chosen[i];
    const std::optional<runtime::Kernel>& kernel = loaded[i].kernel;
    if (!kernel) throw std::runtime_error(graph::describe(part.subgraph) + ": " + loaded[i].error);
    compiled.push_back({part, tiling, source, *kernel});
  }
  return compiled;
}

/// A kernel with its buffers, whose constants are prepared. The caller keeps the buffers alive.
class Bound {
 public:
  Bound(runtime::Kernel kernel, std::vector<void*> buffers, std::vector<float> scalars, int threads)
      : kernel_(std::move(kernel)),
        buffers_(std::move(buffers)),
        scalars_(std::move(scalars)),
        threading_{runtime::Pool::OpenMp, threads},
        prepared_(kernel_.prepare(buffers_.data(), threading_)) {}

  void run() const { kernel_.run(buffers_.data(), scalars_.data(), threading_, &prepared_); }

 private:
  runtime::Kernel kernel_;
  std::vector<void*> buffers_;
  std::vector<float> scalars_;
  runtime::Threading threading_;
  runtime::Memory prepared_;
};

Bound bind(const Compiled& compiled, const nb::list& arguments, const nb::list& results,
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

std::shared_ptr<Router> router_of(const Compiled& compiled) {
  return single_kernel_router(compiled.kernel);
}

/// The rate of the kernel that does nothing but multiply-adds: the best of several runs.
/// The chip's multiply-add peak, measured anew in every call.
class Peak {
 public:
  explicit Peak(int threads)
      : kernel_(
            toolchain::compile_kernel(kernels::peak_kernel({target::host_chip(), threads}).text())),
        sink_(kFloatsPerTask * static_cast<std::size_t>(threads)),
        threads_(threads) {}

  double flops_per_s() {
    const Bound bound{kernel_, {sink_.data()}, {}, threads_};
    const double start = support::now_s();
    bound.run();
    return threads_ * kernels::kPeakFlopsPerTask / (support::now_s() - start);
  }

 private:
  static constexpr std::size_t kFloatsPerTask = 64;
  runtime::Kernel kernel_;
  std::vector<float> sink_;
  int threads_;
};

}  // namespace

void bind_benchmark(nb::module_& module) {
  nb::class_<Bound>(module, "Bound").def("run", &Bound::run);
  nb::class_<Compiled>(module, "Compiled")
      .def_ro("tiling", &Compiled::tiling)
      .def_ro("source", &Compiled::source)
      .def("router", router_of)
      .def("bind", bind);
  module.def("describe_part", describe_part);
  module.def("compile_parts", compile_parts);
  nb::class_<Peak>(module, "Peak").def(nb::init<int>()).def("flops_per_s", &Peak::flops_per_s);
}

}  // namespace aoe::python
