#include "graph/passes/bands.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "graph/passes/rewriter.h"
#include "graph/shapes.h"
#include "graph/view.h"

namespace aoe::graph::passes {
namespace {

constexpr std::size_t kSamples = 0;
constexpr std::size_t kRows = 2;
/// What a band's largest activation should not exceed.
constexpr std::int64_t kBandBytes = 512 << 10;
/// A batch with smaller activations gains less from the cache than its smaller kernels lose.
constexpr std::int64_t kLeastBatchBytes = 2 << 20;
/// Each band adds calls, and reads the weights again.
constexpr std::int64_t kMostBands = 32;

/// Nodes whose results all have the same extent along `axis`.
struct Run {
  std::vector<std::size_t> nodes;
  std::size_t axis = kSamples;
  std::int64_t extent = 0;
  std::int64_t bands = 1;
};

std::int64_t bytes_of(const Graph& graph, ValueId id) {
  return graph.type(id).elements() * element_bytes(graph.type(id).dtype);
}

std::int64_t activation_bytes(const Graph& graph, const Node& node) {
  return std::max(bytes_of(graph, node.inputs[0]), bytes_of(graph, node.outputs[0]));
}

/// The axis along which a band of the node's result needs only a band of its operands.
std::optional<std::size_t> band_axis(const Graph& graph, const Node& node) {
  if (node.outputs.empty() || graph.type(node.outputs[0]).rank() != 4) return std::nullopt;
  const std::size_t axis = graph.type(node.outputs[0]).shape[0] > 1 ? kSamples : kRows;
  bool local = kind_of(node) == OpKind::Pointwise;
  if (kind_of(node) == OpKind::Reduction) local = std::ranges::count(node.ints("axes"), axis) == 0;
  if (node.op == Opcode::Concat) local = std::cmp_not_equal(node.ints("axis")[0], axis);
  if (window_shapes(graph, node) && node.op != Opcode::ConvWeightGrad) {
    // A pooling's indices, and the padding that an average counts, refer to the whole image.
    local = axis == kSamples || node.op == Opcode::Conv || node.op == Opcode::IntegerConv ||
            (node.op == Opcode::MaxPool && node.outputs.size() == 1);
  }
  return local ? std::optional(axis) : std::nullopt;
}

/// Whether an operand is an image. The others, such as weights, are the same for every band.
bool is_image(const Node& node, std::size_t operand) {
  return !is_heavy(node) || operand == 0 || node.op == Opcode::MaxPoolGrad;
}

/// The rows of a window's image that some rows of its result read. They include the padding.
std::pair<std::int64_t, std::int64_t> rows_read(const Graph& graph, const Node& node,
                                                std::int64_t first, std::int64_t count) {
  const std::int64_t stride = node.ints("stride")[0];
  const std::int64_t height = window_shapes(graph, node).value().filter[kRows];
  const std::int64_t begin = first * stride - node.ints("pad")[0];
  return {begin, begin + (count - 1) * stride + (height - 1) * node.ints("dilation")[0] + 1};
}

class RunFinder {
 public:
  explicit RunFinder(const Graph& graph) : graph_(graph), varies_(graph.values.size()) {
    for (const ValueId id : graph.inputs) varies_[id] = graph.values[id].role == Role::Tensor;
    for (std::size_t n = 0; n < graph.nodes.size(); ++n) visit(n);
    end_run();
  }

  std::vector<Run> runs;

 private:
  void visit(std::size_t n) {
    const Node& node = graph_.nodes[n];
    const bool varies = kind_of(node) == OpKind::Opaque ||
                        std::ranges::any_of(node.inputs, [&](ValueId id) { return varies_[id]; });
    for (const ValueId id : node.outputs) varies_[id] = varies;
    if (!varies) return;
    const std::optional<std::size_t> axis = splits(node);
    const std::int64_t extent = axis ? graph_.type(node.outputs[0]).shape[*axis] : 0;
    if (axis != run_.axis || extent != run_.extent || !reads_own_band(node)) {
      // A node that reads nothing of the run can go before it.
      const auto inside = [&](ValueId id) { return values_.contains(id); };
      if (axis || std::ranges::any_of(node.inputs, inside)) end_run();
      if (!axis || !is_large_layer(node)) return;
      run_ = {.axis = *axis, .extent = extent};
    }
    run_.nodes.push_back(n);
    values_.insert(node.outputs.begin(), node.outputs.end());
  }

  [[nodiscard]] std::optional<std::size_t> splits(const Node& node) const {
    const std::optional<std::size_t> axis = band_axis(graph_, node);
    if (axis != kRows || !is_heavy(node)) return axis;
    // No band may consist of padding alone.
    const std::int64_t last = graph_.type(node.outputs[0]).shape[kRows] - 1;
    const bool sees_image =
        rows_read(graph_, node, 0, 1).second > 0 &&
        rows_read(graph_, node, last, 1).first < graph_.type(node.inputs[0]).shape[kRows];
    return sees_image ? axis : std::nullopt;
  }

  /// Whether a band of the node reads only the same band of the run's values.
  [[nodiscard]] bool reads_own_band(const Node& node) const {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!values_.contains(node.inputs[i])) continue;
      if (!is_image(node, i)) return false;
      if (run_.axis != kRows || !is_heavy(node)) continue;
      const auto [begin, end] = rows_read(graph_, node, 1, 1);
      if (begin != 1 || end != 2 || node.ints("stride")[0] != 1) return false;
    }
    return true;
  }

  [[nodiscard]] bool is_large_layer(const Node& node) const {
    if (!is_heavy(node)) return false;
    const bool has_weights = kind_of(node) == OpKind::Contraction;
    const std::int64_t weights = has_weights ? bytes_of(graph_, node.inputs[1]) : 0;
    const bool batch = graph_.type(node.outputs[0]).shape[kSamples] > 1;
    return activation_bytes(graph_, node) >
           std::max(batch ? kLeastBatchBytes : kBandBytes, 2 * weights);
  }

  void end_run() {
    Run run = std::exchange(run_, {});
    values_.clear();
    std::size_t layers = 0;
    std::size_t kept = 0;
    std::int64_t largest = 0;
    bool in_large_layer = false;
    for (std::size_t i = 0; i < run.nodes.size(); ++i) {
      const Node& node = graph_.nodes[run.nodes[i]];
      if (is_heavy(node)) in_large_layer = is_large_layer(node);
      if (!in_large_layer) continue;
      layers += static_cast<std::size_t>(is_heavy(node));
      largest = std::max(largest, bytes_of(graph_, node.outputs[0]));
      kept = i + 1;
    }
    run.nodes.resize(kept);
    // Equal bands share their kernels, and their packed weights.
    for (std::int64_t bands = 2; bands <= kMostBands && largest > run.bands * kBandBytes; ++bands) {
      if (run.extent % bands == 0) run.bands = bands;
    }
    if (layers > 1 && run.bands > 1) runs.push_back(std::move(run));
  }

  const Graph& graph_;
  std::vector<bool> varies_;
  Run run_;
  std::set<ValueId> values_;  ///< Those that `run_` computes.
};

class Splitter {
 public:
  Splitter(const Graph& from, const std::vector<Run>& runs)
      : from_(from), to_{copy_inputs(from, renamed_)}, run_of_(from.nodes.size()) {
    std::vector<const Run*> writers(from.values.size());
    for (const Run& run : runs) {
      for (const std::size_t n : run.nodes) run_of_[n] = &run;
    }
    leaves_.insert(from.outputs.begin(), from.outputs.end());
    for (std::size_t n = 0; n < from.nodes.size(); ++n) {
      for (const ValueId id : from.nodes[n].outputs) writers[id] = run_of_[n];
      for (const ValueId id : from.nodes[n].inputs) {
        if (writers[id] != run_of_[n]) leaves_.insert(id);
      }
    }
  }

  Banded split() && {
    for (std::size_t n = 0; n < from_.nodes.size(); ++n) {
      if (run_of_[n] == nullptr) {
        copy_node(from_, from_.nodes[n], to_.graph, renamed_);
      } else if (n == run_of_[n]->nodes.back()) {
        add_run(*run_of_[n]);
      }
    }
    for (const ValueId id : from_.outputs) to_.graph.outputs.push_back(renamed_[id]);
    return std::move(to_);
  }

 private:
  /// The values of one band, by those of the whole graph.
  using Band = std::map<ValueId, ValueId>;

  void add_run(const Run& run) {
    std::map<ValueId, std::vector<ValueId>> parts;
    const std::int64_t count = run.extent / run.bands;
    for (std::int64_t first = 0; first < run.extent; first += count) {
      Band band;
      for (const std::size_t n : run.nodes) {
        add_node(from_.nodes[n], run.axis, first, count, band);
        for (const ValueId id : from_.nodes[n].outputs) {
          if (leaves_.contains(id)) parts[id].push_back(band.at(id));
        }
      }
    }
    for (auto& [id, its_parts] : parts) {
      renamed_[id] = concat(to_.graph, std::move(its_parts), run.axis);
      to_.joined.insert(renamed_[id]);
    }
  }

  void add_node(const Node& whole, std::size_t axis, std::int64_t first, std::int64_t count,
                Band& band) {
    Node node = whole;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = whole.inputs[i];
      const Dims& shape = from_.type(id).shape;
      if (is_image(whole, i) && axis == kRows && is_heavy(whole) && !band.contains(id)) {
        const auto [begin, end] = rows_read(from_, whole, first, count);
        const std::int64_t top = std::max<std::int64_t>(begin, 0);
        node.inputs[i] =
            slice(to_.graph, renamed_[id], axis, top, std::min(end, shape[axis]) - top);
        node.attributes["pad"] = Dims{top - begin, whole.ints("pad")[1]};
      } else if (band.contains(id)) {
        node.inputs[i] = band.at(id);
      } else if (is_image(whole, i) && !shape.empty() && shape[axis] > 1) {
        node.inputs[i] = slice(to_.graph, renamed_[id], axis, first, count);
      } else {
        node.inputs[i] = renamed_[id];
      }
    }
    std::vector<TensorType> types;
    for (const ValueId id : whole.outputs) {
      Dims shape = from_.type(id).shape;
      shape[axis] = count;
      types.push_back(contiguous(std::move(shape), from_.type(id).dtype));
    }
    const std::vector<ValueId> results = to_.graph.add_node(std::move(node), std::move(types));
    for (std::size_t i = 0; i < results.size(); ++i) band[whole.outputs[i]] = results[i];
  }

  const Graph& from_;
  std::vector<ValueId> renamed_;
  Banded to_;
  std::vector<const Run*> run_of_;  ///< For each node.
  std::set<ValueId> leaves_;        ///< The values that are read outside the run that writes them.
};

}  // namespace

Banded split_into_bands(Graph graph, Chooser& chooser) {
  std::vector<Run> runs = RunFinder(graph).runs;
  std::erase_if(runs, [&](const Run& run) {
    const auto shape = [&](std::size_t n) {
      return shape_text(graph.type(graph.nodes[n].outputs[0]).shape);
    };
    return !chooser.choose(
        fmt::format("bands:{}:{}", shape(run.nodes.front()), shape(run.nodes.back())), false);
  });
  if (runs.empty()) return {std::move(graph)};
  return Splitter(graph, runs).split();
}

}  // namespace aoe::graph::passes
