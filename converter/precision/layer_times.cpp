#include "converter/precision/layer_times.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "compiler/peak.h"
#include "graph/key.h"
#include "target/cores.h"
#include "tuner/problems/subgraph_problem.h"
#include "tuner/problems/tune_workload.h"

namespace aoe::precision {
namespace {

using graph::ValueId;

/// Identifies a layer's product in any graph that is made from the model: the contents of the
/// largest weight that its second operand depends on, and the size of its result.
class ProductIds {
 public:
  using Id = std::pair<const void*, std::int64_t>;

  ProductIds(const graph::Graph& graph, std::span<const std::shared_ptr<const char>> weights)
      : graph_(graph), largest_(graph.values.size()) {
    for (std::size_t i = 0; i < weights.size(); ++i) {
      if (weights[i])
        largest_[graph.inputs[i]] = {graph.type(graph.inputs[i]).elements(), weights[i].get()};
    }
    for (const graph::Node& node : graph.nodes) {
      for (const ValueId id : node.inputs) {
        auto& own = largest_[node.outputs[0]];
        if (largest_[id].first > own.first) own = largest_[id];
      }
    }
  }

  [[nodiscard]] Id of(const graph::Node& product) const {
    return {largest_[product.inputs[1]].second, graph_.type(product.outputs[0]).elements()};
  }

 private:
  const graph::Graph& graph_;
  std::vector<std::pair<std::int64_t, const void*>> largest_;
};

/// A layer's kernel in a model that has one format throughout, as most neighbours will.
struct LayerKernel {
  std::size_t layer = 0;
  Format format = Format::Float32;
  graph::Subgraph subgraph;
  std::string key;
};

std::vector<LayerKernel> kernels_in(const Quantizer& quantizer, const Mixture& mixture,
                                    Format format, const Setting& setting,
                                    const support::Deadline& deadline) {
  const LayerGraph& network = quantizer.network();
  const ProductIds float_ids(network.graph(), network.folded.model.weights);
  std::multimap<ProductIds::Id, std::size_t> layers;
  for (std::size_t l = 0; l < network.layers.size(); ++l) {
    if (mixture.formats[l] != format) continue;
    ProductIds::Id id = float_ids.of(network.graph().nodes[network.layers[l].node]);
    if (const auto& rounded = quantizer.weights(l, format)) id.first = rounded->values.data();
    layers.emplace(id, l);
  }
  const graph::Model model = quantizer.build(mixture);
  // A higher level would fuse several layers into one kernel.
  const graph::Optimized optimized = plan::optimize_until(
      model.graph, {.level = std::min(setting.opt_level, 2), .weights = model.weights}, deadline);
  const ProductIds ids(optimized.graph, model.weights);
  std::vector<LayerKernel> kernels;
  for (const graph::Piece& piece : optimized.pieces) {
    const graph::Node& first = optimized.graph.nodes[piece.nodes.front()];
    if (piece.runs_once || kind_of(first) != graph::OpKind::Contraction) continue;
    for (auto [entry, end] = layers.equal_range(ids.of(first)); entry != end; ++entry) {
      kernels.push_back({entry->second, format, piece.subgraph});
    }
  }
  return kernels;
}

struct MeasuredTimes {
  std::map<std::string, double> seconds;
  std::set<std::string> failed;
};

/// Gives each kernel that has no record one trial. Its search stays open for a later run.
MeasuredTimes measure_kernels(std::vector<LayerKernel>& kernels, const Setting& setting,
                              const graph::Model& model, const support::Deadline& end) {
  tuner::WorkloadOptions options = setting.options;
  options.threads = std::min(setting.target.threads, target::usable_cores());
  dump::Workload workload{.mode = aten::Mode::Graph, .threads = *options.threads, .device = "cpu"};
  for (std::size_t i = 0; i < model.weights.size(); ++i) {
    if (model.weights[i])
      workload.parameter_bytes += model.graph.type(model.graph.inputs[i]).span_bytes();
  }
  std::map<std::string, std::size_t> tasks;
  for (LayerKernel& kernel : kernels) {
    kernel.key = graph::make_key(kernel.subgraph, workload.threads).text();
    const auto [task, added] = tasks.try_emplace(kernel.key, tasks.size());
    if (added) workload.tasks.push_back({kernel.subgraph});
    ++workload.tasks[task->second].calls;
  }
  if (workload.tasks.empty()) return {};
  options.started_s = options.clock();
  options.time_budget_s = end.left_s();
  options.max_trials = 1;
  options.provisional = true;
  options.filter.reset();
  options.report_sources = false;
  support::Environment environment = setting.environment;
  environment.repeat_tune = false;
  const tuner::Observer relay{setting.observer.log, [&](tuner::RunProgress progress) {
                                progress.elapsed_s += options.started_s - setting.options.started_s;
                                progress.left_s =
                                    setting.options.time_budget_s.value_or(tuner::kLongestRunS) -
                                    progress.elapsed_s;
                                progress.activity = "precision: timing the layers";
                                setting.observer.progress(progress);
                              }};
  MeasuredTimes times;
  for (const tuner::JobReport& row :
       tune_workload(workload, options, environment, relay).subgraphs) {
    if (row.tuned_us) times.seconds[row.key] = *row.tuned_us * 1e-6;
    if (row.status != tuner::Status::Failed) continue;
    times.failed.insert(row.key);
    setting.observer.log(tuner::Level::Warning, row.description + " is not used, as " + row.reason);
  }
  return times;
}

double roofline_estimate_s(const LayerKernel& kernel, const compiler::Target& target) {
  return tuner::estimate_s(kernel.subgraph, target) *
         compiler::KernelGenerator(kernel.subgraph, target).least_work_share();
}

}  // namespace

void time_layers(Quantizer& quantizer, const Setting& setting, const support::Deadline& timing_end,
                 const support::Deadline& deadline, FormatLists& allowed, Costs& costs) {
  const LayerGraph& network = quantizer.network();
  std::vector<LayerKernel> kernels;
  for (const FormatInfo& info : kFormats) {
    const Mixture mixture = uniform_mixture(allowed, network.activations.size(), info.format);
    if (info.format != Format::Float32 && is_all_float32(mixture)) continue;
    quantizer.round_weights_for(mixture, deadline);
    std::ranges::move(kernels_in(quantizer, mixture, info.format, setting, deadline),
                      std::back_inserter(kernels));
  }
  std::erase_if(kernels, [&](const LayerKernel& kernel) {
    return compiler::unsupported(kernel.subgraph, setting.target).has_value();
  });
  const MeasuredTimes times = measure_kernels(kernels, setting, network.folded.model, timing_end);

  // The estimates are scaled to agree with what was measured in the same format.
  std::map<Format, std::pair<double, double>> measured_and_estimated;
  std::map<std::string, double> estimates;
  const bool all_measured = std::ranges::all_of(
      kernels, [&](const LayerKernel& kernel) { return times.seconds.contains(kernel.key); });
  for (const LayerKernel& kernel : kernels) {
    if (all_measured || estimates.contains(kernel.key)) continue;
    check_time(deadline);
    estimates[kernel.key] = roofline_estimate_s(kernel, setting.target);
    if (const auto found = times.seconds.find(kernel.key); found != times.seconds.end()) {
      measured_and_estimated[kernel.format].first += found->second;
      measured_and_estimated[kernel.format].second += estimates[kernel.key];
    }
  }
  for (const LayerKernel& kernel : kernels) {
    if (times.failed.contains(kernel.key) && kernel.format != Format::Float32) continue;
    const auto found = times.seconds.find(kernel.key);
    const auto [measured, estimated] = measured_and_estimated[kernel.format];
    costs.layers[kernel.layer][kernel.format].seconds =
        found != times.seconds.end()
            ? found->second
            : estimates[kernel.key] * (estimated > 0 ? measured / estimated : 1);
  }

  for (std::size_t a = 0; a < network.activations.size(); ++a) {
    // Floats are written and read, and then bytes.
    constexpr double kBytesMoved = 9;
    constexpr double kKernelStartS = 2e-6;
    const auto elements =
        static_cast<double>(network.graph().type(network.activations[a].value).elements());
    costs.activations[a].conversion_s =
        kKernelStartS +
        elements * kBytesMoved / (2 * compiler::typical_rates(setting.target).bytes_per_s);
  }
  for (std::size_t l = 0; l < allowed.size(); ++l) {
    std::erase_if(allowed[l], [&](Format format) { return costs.layers[l][format].seconds == 0; });
  }
}

void drop_slow_formats(const LayerGraph& network, const Costs& costs, FormatLists& allowed) {
  for (std::size_t l = 0; l < allowed.size(); ++l) {
    // Between layers that work on bytes, a slower one can still pay by saving two conversions.
    const double conversions_s = 2 * costs.activations[network.layers[l].input].conversion_s;
    std::erase_if(allowed[l], [&](Format format) {
      const double saved_s = info_of(format).input == InputRounding::Static ? conversions_s : 0;
      return costs.layers[l][format].seconds - saved_s >= costs.layers[l][Format::Float32].seconds;
    });
  }
}

}  // namespace aoe::precision
