// Binds the planning of a traced graph, for the `torch.compile` back end.
#include <fmt/format.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>
#include <set>
#include <stdexcept>
#include <utility>

#include "compiler/narrow_arithmetic.h"
#include "compiler/plan/graph_kernel_flags.h"
#include "compiler/plan/text_dump.h"
#include "frontend/aten/traced_graph/changing_shapes.h"
#include "frontend/aten/traced_graph/rewrites.h"
#include "graph/analysis/fusion.h"
#include "graph/key.h"
#include "graph/reference/random.h"
#include "python/bindings/graph/compiled_region.h"
#include "python/bindings/graph/fold_check.h"
#include "python/bindings/graph/plan_cache.h"
#include "python/bindings/module.h"
#include "python/bindings/tensors.h"
#include "subgraph_dump/format.h"
#include "subgraph_dump/step_keys.h"
#include "support/text.h"

namespace aoe::python {
namespace {

namespace nb = nanobind;
namespace fs = std::filesystem;

/// PyTorch allocates smaller tensors: `malloc` reuses their memory, and wrapping a block is slower.
constexpr std::int64_t kMinPooledBytes = 128 << 10;

std::optional<std::string> why_no_generator(const graph::Graph& part) {
  return graph::why_not_subgraph(part) ? std::nullopt : compiler::unsupported(part);
}

/// An `aten::ProductPrecision`, as a dump spells it.
const char* products_policy(bool reduce_precision) {
  const bool gains = compiler::gains_from_bfloat16(target::host_chip());
  return reduce_precision && gains ? "rounded" : "as_given";
}

/// One traced graph, planned with the bank and the kernels of a `PlanCache`.
class GraphPlan {
 public:
  /// Each region is written out as text below `text_folder`, if there is one.
  GraphPlan(aten::TracedGraph traced, int threads, std::optional<fs::path> text_folder,
            std::shared_ptr<PlanCache> plan_cache, WeightAddresses weights)
      : environment_(support::read_environment()),
        target_(plan::target_for(target::host_chip(), threads, environment_)),
        text_folder_(std::move(text_folder)),
        plan_cache_(std::move(plan_cache)),
        weights_(std::move(weights)),
        traced_(std::move(traced)) {
    const bank::Snapshot& snapshot = plan_cache_->snapshot(environment_, warnings);
    const auto verdict =
        snapshot.verdict(dump::compiled_graph_key(traced_, threads), plan::kFramework, {""});
    if (verdict && !verdict->won()) {
      lost_race =
          fmt::format("PyTorch {} won the race of the whole step: {:.2f} ms against {:.2f} ms",
                      support::escape_controls(verdict->release), verdict->framework_us / 1e3,
                      verdict->our_us / 1e3);
    }
    const auto planner = [&](const aten::Region& region) { return add(region, snapshot); };
    try {
      partition_ = aten::partition_graph(traced_, planner);
    } catch (const std::invalid_argument&) {
      // A generator refused a subgraph, so partition again and ask about each call. That is slow
      // and refusals are rare, so the first attempt does not ask.
      regions_.clear();
      partition_ = aten::partition_graph(traced_, planner, why_no_generator);
    }
    std::set<std::string> of_plans;
    for (const Planned& planned : regions_)
      of_plans.insert(planned.plan.warnings.begin(), planned.plan.warnings.end());
    warnings.insert(warnings.end(), of_plans.begin(), of_plans.end());
    for (std::string& warning : warnings) warning = support::escape_controls(warning);
  }

  /// Compiles what the kernel cache lacks.
  void load() {
    const toolchain::Compiler compiler(environment_, target_.chip.isa());
    const toolchain::KernelCache cache(environment_, target_.chip.isa());
    for (Planned& planned : regions_) {
      planned.loaded = plan_cache_->load(planned.plan, target_, cache, compiler);
    }
  }

  /// For each kernel that a run needs and the plan cache lacks, its `TilingOrigin` by name.
  [[nodiscard]] std::vector<std::string> new_kernels() const {
    std::vector<std::string> sources;
    for (const Planned& planned : regions_) {
      for (const plan::PlannedKernel& entry : planned.plan.entries) {
        if (entry.calls > 0 && !plan_cache_->has(entry.key))
          sources.emplace_back(plan::name_of(entry.selection.origin));
      }
    }
    return sources;
  }

  [[nodiscard]] std::int64_t peak_bytes() const {
    std::int64_t most = 0;
    for (const Planned& planned : regions_) {
      std::int64_t bytes = segments_of(planned.region, planned.plan).peak_bytes;
      for (const runtime::Constant& constant : planned.plan.program.constants) {
        bytes += constant.bytes;
      }
      most = std::max(most, bytes);
    }
    return most;
  }

  [[nodiscard]] nb::list kernels() const {
    nb::list rows;
    for (const Planned& planned : regions_) {
      for (const plan::PlannedKernel& entry : planned.plan.entries) {
        if (entry.calls == 0) continue;
        rows.append(nb::make_tuple(graph::op_name(entry.subgraph), graph::describe(entry.subgraph),
                                   entry.key, std::string(plan::name_of(entry.selection.origin)),
                                   entry.calls));
      }
    }
    return rows;
  }

  /// Returns a check of the frozen weights' values, or nothing if the plan suits any values.
  [[nodiscard]] std::optional<FoldCheck> fold_check() const {
    FoldCheck check;
    for (const Planned& planned : regions_) check.add(planned.region, weights_);
    return check.empty() ? std::nullopt : std::optional{std::move(check)};
  }

  [[nodiscard]] std::map<std::size_t, std::string> refusals() const { return partition_.refusals; }

  [[nodiscard]] nb::list outputs() const {
    nb::list rows;
    for (const std::optional<graph::View>& view : partition_.outputs) {
      rows.append(view ? nb::object(nb::make_tuple(view->shape, view->strides, view->offset))
                       : nb::none());
    }
    return rows;
  }

  /// Each turn's events, its compiled region or None, its inputs, and its outputs' layouts.
  /// `allocator(shape, strides, dtype)` returns a function that allocates such a tensor. The
  /// graph's own results come from the block pool only with `pool_results`.
  [[nodiscard]] nb::list turns(const nb::callable& allocator, bool pool_results) const {
    std::set<std::size_t> results;
    for (const aten::TracedGraph::Output& output : traced_.outputs) {
      if (!output.saved && !pool_results) results.insert(output.place.storage);
    }
    nb::list rows;
    auto planned = regions_.begin();
    for (const aten::Partition::Turn& turn : partition_.turns) {
      nb::dict made;
      nb::object region = nb::none();
      std::map<std::size_t, CompiledRegion::Allocation> allocations;
      for (std::size_t i = 0; i < turn.outputs.size(); ++i) {
        if (planned->region.options.in_place.contains(i)) continue;
        const graph::TensorType& type = partition_.allocations.at(turn.outputs[i]);
        made[nb::int_(turn.outputs[i])] = nb::make_tuple(type.shape, type.strides, 0);
        allocations[i] = {type};
        if (type.span_bytes() < kMinPooledBytes || results.contains(turn.outputs[i])) {
          allocations[i].make =
              allocator(type.shape, type.strides, std::string(graph::dtype_name(type.dtype)));
        }
      }
      if (!turn.outputs.empty()) {
        region =
            nb::cast(new CompiledRegion(planned->region, planned->plan, planned->loaded.value(),
                                        std::move(allocations), target_.threads),
                     nb::rv_policy::take_ownership);
        ++planned;
      }
      rows.append(nb::make_tuple(turn.events, region, turn.inputs, made));
    }
    return rows;
  }

  std::vector<std::string> warnings;
  std::string lost_race;  ///< Why the graph should stay with PyTorch, if so.

 private:
  struct Planned {
    aten::Region region;
    plan::Plan plan;
    std::optional<runtime::Program> loaded;
  };

  std::vector<graph::TensorType> add(const aten::Region& region, const bank::Snapshot& snapshot) {
    const graph::OptimizeOptions options = with_weights(region, weights_);
    plan::Plan plan =
        text_folder_
            ? plan::make_plan_with_text(*text_folder_ / fmt::format("region-{}", regions_.size()),
                                        region.graph, options, snapshot, target_)
            : plan::make_plan(region.graph, options, snapshot, target_, plan_cache_->entries());
    return regions_.emplace_back(Planned{region, std::move(plan)}).plan.outputs;
  }

  support::Environment environment_;
  compiler::Target target_;
  std::optional<fs::path> text_folder_;
  std::shared_ptr<PlanCache> plan_cache_;
  WeightAddresses weights_;
  aten::TracedGraph traced_;
  aten::Partition partition_;
  std::vector<Planned> regions_;
};

/// The mask that a kernel's dropout gives, for a graph that stays with PyTorch.
void fill_dropout_mask(nb::handle mask, std::int64_t count, std::int64_t seed, float p) {
  char* const kept = address_of(mask);
  const graph::UniformStream stream(seed);
  const nb::gil_scoped_release released;
  for (std::int64_t i = 0; i < count; ++i) kept[i] = stream[i] >= p ? 1 : 0;
}

std::pair<int, bool> read_graph_flags(const std::string& given, bool fuse) {
  const auto [level, text] = plan::graph_kernel_flags(
      given, "graph_kernel_flags", support::read_environment(),
      fuse ? plan::GraphKernelFlags{} : plan::GraphKernelFlags{.opt_level = 0});
  return {level, text};
}

}  // namespace

void bind_graph_mode(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> without_gil;
  nb::class_<aten::TracedGraph>(module, "TracedGraph")
      .def("__init__",
           [](aten::TracedGraph* self, std::string_view json) {
             std::construct_at(self, dump::parse_traced_graph(json));
           })
      .def_prop_ro("calls", [](const aten::TracedGraph& traced) { return traced.events.size(); });
  nb::class_<aten::CallFlow>(module, "CallFlow")
      .def(nb::init<std::string, std::size_t, std::size_t, std::string,
                    decltype(aten::CallFlow::bounds), bool>());
  module.def("find_clamped_results", aten::find_clamped_results);
  nb::class_<CompiledRegion>(module, "CompiledRegion").def("__call__", &CompiledRegion::operator());
  nb::class_<FoldCheck>(module, "FoldCheck").def("__call__", &FoldCheck::operator());
  nb::class_<PlanCache>(module, "PlanCache")
      .def(nb::init<>())
      .def("forget_bank", &PlanCache::forget_bank);
  nb::class_<GraphPlan>(module, "GraphPlan")
      .def(
          "__init__",
          [](GraphPlan* self, const aten::TracedGraph& traced, int threads,
             std::optional<fs::path> text, const std::shared_ptr<PlanCache>& plan_cache,
             WeightAddresses weights) {
            const nb::gil_scoped_release released;
            std::construct_at(self, traced, threads, std::move(text), plan_cache,
                              std::move(weights));
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("load", &GraphPlan::load, without_gil)
      .def("new_kernels", &GraphPlan::new_kernels)
      .def("peak_bytes", &GraphPlan::peak_bytes)
      .def("kernels", &GraphPlan::kernels)
      .def("fold_check", &GraphPlan::fold_check)
      .def("refusals", &GraphPlan::refusals)
      .def("outputs", &GraphPlan::outputs)
      .def("turns", &GraphPlan::turns)
      .def_ro("lost_race", &GraphPlan::lost_race)
      .def_ro("warnings", &GraphPlan::warnings);
  module.def("products_policy", products_policy);
  module.def("works_on_images", aten::works_on_images);
  module.def("signature", signature_of);
  module.def("fill_dropout_mask", fill_dropout_mask);
  module.def("read_graph_flags", read_graph_flags);
  module.attr("TEXT_DUMP_FOLDER") = plan::kTextDumpFolder;
}

}  // namespace aoe::python
