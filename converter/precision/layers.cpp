#include "converter/precision/layers.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <utility>

#include "compiler/narrow_arithmetic.h"
#include "graph/analysis/bfloat16_pairs.h"
#include "graph/cut.h"
#include "graph/optimize.h"
#include "graph/passes/rewriter.h"
#include "graph/reference/reference.h"
#include "graph/view.h"

namespace aoe::precision {
namespace {

using graph::Dims;
using graph::Node;
using graph::Opcode;
using graph::ValueId;

/// Gives each contraction, and each kept node that could be made to read bytes, an attribute that
/// passes carry along: the index of its source node, and whether it is kept.
void mark_nodes(graph::Model& model, const NodeNames& kept) {
  std::map<ValueId, Dims> marks;
  for (std::int64_t i = 0; i < std::ssize(model.source_nodes); ++i) {
    const graph::SourceNode& source = model.source_nodes[i];
    for (const ValueId id : source.values) {
      Dims& mark = marks.try_emplace(id, Dims{0, 0}).first->second;
      mark = {i, mark[1] | std::int64_t{kept.contains(source.name)}};
    }
  }
  for (Node& node : model.graph.nodes) {
    const auto mark = marks.find(node.outputs.at(0));
    if (mark == marks.end()) continue;
    const graph::OpKind kind = kind_of(node);
    const bool could_read_bytes = kind == graph::OpKind::Pooling || node.op == Opcode::Add;
    if (kind == graph::OpKind::Contraction || (could_read_bytes && mark->second[1] != 0)) {
      node.attributes[graph::kSourceAttribute] = mark->second;
    }
  }
}

std::vector<float> gather(const std::vector<float>& values, const graph::View& view) {
  std::vector<float> seen(graph::contiguous(view.shape).elements());
  Dims index(view.shape.size());
  std::int64_t at = view.offset;
  for (float& value : seen) {
    value = values[at];
    for (std::size_t axis = index.size(); axis-- > 0;) {
      at += view.strides[axis];
      if (++index[axis] < view.shape[axis]) break;
      at -= view.strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return seen;
}

class LayerFinder {
 public:
  explicit LayerFinder(LayerGraph& network)
      : network_(network),
        graph_(network.graph()),
        producers_(graph::producers(graph_)),
        readers_(graph_.values.size()),
        constant_(graph_.values.size()),
        is_output_(graph_.values.size()) {
    for (const ValueId id : graph_.outputs) is_output_[id] = true;
    for (const ValueId id : graph_.inputs) {
      constant_[id] = graph_.values[id].role == graph::Role::Constant;
    }
    for (std::size_t n = 0; n < graph_.nodes.size(); ++n) {
      const Node& node = graph_.nodes[n];
      for (const ValueId id : node.inputs) readers_[id].push_back(n);
      for (const ValueId id : node.outputs) {
        constant_[id] = std::ranges::all_of(node.inputs, [&](ValueId in) { return constant_[in]; });
      }
    }
  }

  void run() {
    for (std::size_t n = 0; n < graph_.nodes.size(); ++n) {
      if (is_layer(n)) network_.layers.push_back(describe(n));
    }
    read_weights();
    std::erase_if(network_.layers, [](const Layer& layer) {
      const auto finite = [](float value) { return std::isfinite(value); };
      return !std::ranges::all_of(layer.weights, finite) ||
             !std::ranges::all_of(layer.bias, finite);
    });
    find_activations();
    for (const graph::Piece& piece : graph::cut(graph_)) {
      const auto layer = layer_of_node_.find(piece.nodes.front());
      if (layer != layer_of_node_.end()) writer_of_[piece.outputs.front()] = layer->second;
    }
    for (Activation& activation : network_.activations) find_writers(activation);
  }

 private:
  [[nodiscard]] bool has_one_use(ValueId id) const {
    return readers_[id].size() == 1 && !is_output_[id];
  }
  [[nodiscard]] bool is_kept(const Node& node) const {
    return network_.folded.kept[&node - graph_.nodes.data()];
  }

  [[nodiscard]] bool is_layer(std::size_t n) const {
    const Node& node = graph_.nodes[n];
    if ((node.op != Opcode::Matmul && node.op != Opcode::Conv) || is_kept(node)) return false;
    const auto is_float32 = [&](ValueId id) {
      return graph_.type(id).dtype == graph::DType::Float32;
    };
    return !constant_[node.inputs[0]] && constant_[node.inputs[1]] &&
           std::ranges::all_of(node.inputs, is_float32) && is_float32(node.outputs[0]) &&
           (node.op == Opcode::Conv || graph_.type(node.inputs[1]).rank() == 2);
  }

  [[nodiscard]] ValueId bias_of(std::size_t addition) const {
    const std::vector<ValueId>& operands = graph_.nodes[addition].inputs;
    return constant_[operands[0]] ? operands[0] : operands[1];
  }

  [[nodiscard]] Layer describe(std::size_t n) const {
    const Node& node = graph_.nodes[n];
    const graph::TensorType& weights = graph_.type(node.inputs[1]);
    const graph::TensorType& result = graph_.type(node.outputs[0]);
    Layer layer{.node = n, .is_conv = node.op == Opcode::Conv, .channels = result.shape[1]};
    layer.rows = result.elements() / layer.channels;
    layer.terms = weights.elements() / layer.channels;
    if (layer.is_conv) {
      layer.groups = node.ints("groups")[0];
      layer.taps = weights.shape[2] * weights.shape[3];
    }
    if (!has_one_use(node.outputs[0])) return layer;
    const std::size_t next = readers_[node.outputs[0]][0];
    if (graph_.nodes[next].op != Opcode::Add) return layer;
    const graph::TensorType& bias = graph_.type(bias_of(next));
    const graph::TensorType& sum = graph_.type(graph_.nodes[next].outputs[0]);
    if (constant_[bias_of(next)] && bias.dtype == result.dtype && sum.dtype == result.dtype &&
        sum.shape == result.shape && bias.rank() == result.rank() &&
        bias.shape[1] == layer.channels && bias.elements() == layer.channels) {
      layer.bias_node = next;
    }
    return layer;
  }

  [[nodiscard]] ValueId behind_views(ValueId id) const {
    while (producers_[id] != nullptr && producers_[id]->op == Opcode::View) {
      id = producers_[id]->inputs[0];
    }
    return id;
  }

  [[nodiscard]] std::vector<float> floats_of(ValueId id) const {
    if (const auto stored = contents_.find(id); stored != contents_.end()) {
      std::vector<float> values(graph_.type(id).elements());
      std::memcpy(values.data(), stored->second, values.size() * sizeof(float));
      return values;
    }
    return gather(floats_of(producers_[id]->inputs[0]), view_of(graph_, *producers_[id]));
  }

  /// Weights that are computed, as by a folded norm, are all evaluated in one walk of the graph.
  void read_weights() {
    std::vector<const void*> inputs;
    for (std::size_t i = 0; i < graph_.inputs.size(); ++i) {
      inputs.push_back(contents_[graph_.inputs[i]] = network_.folded.model.weights[i].get());
    }
    graph::Graph computed = graph_;
    computed.outputs.clear();
    const auto need = [&](ValueId seen) {
      const ValueId id = behind_views(seen);
      if (!contents_.try_emplace(id).second) return;
      computed.outputs.push_back(id);
      computed.values[id].type = graph::contiguous(graph_.type(id).shape);
    };
    for (const Layer& layer : network_.layers) {
      need(graph_.nodes[layer.node].inputs[1]);
      if (layer.bias_node) need(bias_of(*layer.bias_node));
    }
    const std::vector<std::vector<std::byte>> results =
        graph::evaluate(graph::passes::Rewriter::apply(computed, {}), inputs);
    for (std::size_t i = 0; i < results.size(); ++i) {
      contents_[computed.outputs[i]] = results[i].data();
    }
    for (Layer& layer : network_.layers) {
      layer.weights = floats_of(graph_.nodes[layer.node].inputs[1]);
      if (!layer.is_conv) {
        layer.weights = gather(layer.weights, {{layer.channels, layer.terms}, {1, layer.channels}});
      }
      layer.bias = layer.bias_node ? floats_of(bias_of(*layer.bias_node))
                                   : std::vector<float>(layer.channels);
    }
    contents_.clear();
  }

  /// Whether the node only merges the leading axes of its operand into rows.
  [[nodiscard]] bool flattens_rows(const Node& node) const {
    if (node.op != Opcode::View) return false;
    const graph::TensorType& from = graph_.type(node.inputs[0]);
    const graph::TensorType& to = graph_.type(node.outputs[0]);
    return from.rank() > 0 && to.rank() == 2 && from.shape.back() == to.shape.back() &&
           from.elements() == to.elements() && view_of(graph_, node) == graph::row_major(to.shape);
  }

  void find_activations() {
    std::map<std::pair<ValueId, std::size_t>, std::size_t> known;
    for (std::size_t l = 0; l < network_.layers.size(); ++l) {
      Layer& layer = network_.layers[l];
      layer_of_node_[layer.node] = l;
      // Rounded before it is flattened, the tensor is rounded by the kernel that computes it.
      ValueId id = graph_.nodes[layer.node].inputs[0];
      if (producers_[id] != nullptr && flattens_rows(*producers_[id]))
        id = producers_[id]->inputs[0];
      const std::size_t axis = layer.is_conv ? 1 : graph_.type(id).rank() - 1;
      const auto [entry, added] = known.try_emplace({id, axis}, known.size());
      if (added) network_.activations.push_back({id, axis, graph_.type(id).shape[axis]});
      layer.input = entry->second;
      network_.activations[layer.input].readers.push_back(l);
    }
  }

  /// Whether the node is one of the activation's layers, or flattens it for those alone.
  [[nodiscard]] bool feeds_only_layers(std::size_t n, const Activation& activation) const {
    if (const auto layer = layer_of_node_.find(n); layer != layer_of_node_.end()) {
      return &network_.activations[network_.layers[layer->second].input] == &activation;
    }
    const ValueId result = graph_.nodes[n].outputs[0];
    return flattens_rows(graph_.nodes[n]) && !is_output_[result] &&
           std::ranges::all_of(readers_[result], [&](std::size_t reader) {
             return feeds_only_layers(reader, activation);
           });
  }

  [[nodiscard]] bool is_pooling(const Node& node, const Activation& activation) const {
    return (node.op == Opcode::MaxPool || node.op == Opcode::AvgPool) && node.outputs.size() == 1 &&
           activation.channel_axis == 1 && !is_kept(node);
  }

  /// Returns false unless the kernels of layers could write all of the value as bytes.
  bool add_writers(ValueId id, Activation& activation) const {
    if (const auto writer = writer_of_.find(id); writer != writer_of_.end()) {
      activation.writers.push_back(writer->second);
      return true;
    }
    const Node* node = producers_[id];
    if (node == nullptr) return false;
    // Rounding is monotonic, so it gives the same bytes before a max pooling as after it.
    const bool passes_bytes = node->op == Opcode::Concat ||
                              (node->op == Opcode::MaxPool && is_pooling(*node, activation));
    return passes_bytes && std::ranges::all_of(node->inputs, [&](ValueId part) {
             return has_one_use(part) && add_writers(part, activation);
           });
  }

  void find_writers(Activation& activation) const {
    bool needs_floats = is_output_[activation.value];
    for (const std::size_t n : readers_[activation.value]) {
      if (feeds_only_layers(n, activation)) continue;
      const Node& node = graph_.nodes[n];
      const bool is_residual = node.op == Opcode::Add && !is_kept(node);
      (is_residual || is_pooling(node, activation) ? activation.has_shortcut : needs_floats) = true;
    }
    if (!needs_floats && add_writers(activation.value, activation)) return;
    activation.writers.clear();
    activation.has_shortcut = false;
  }

  LayerGraph& network_;
  const graph::Graph& graph_;
  std::vector<const Node*> producers_;
  std::vector<std::vector<std::size_t>> readers_;
  std::vector<bool> constant_;
  std::vector<bool> is_output_;
  std::map<ValueId, const void*> contents_;
  std::map<std::size_t, std::size_t> layer_of_node_;
  std::map<ValueId, std::size_t> writer_of_;  ///< The layer whose epilogue ends in the value.
};

}  // namespace

FoldedModel fold_model(graph::Model model, const NodeNames& kept, int opt_level) {
  mark_nodes(model, kept);
  graph::lower_volumes(model);
  graph::lower_quantized(model);
  model.graph =
      graph::rewrite_operators(model.graph, {.level = opt_level, .weights = model.weights});
  FoldedModel folded;
  for (Node& node : model.graph.nodes) {
    const bool marked = node.attributes.contains(graph::kSourceAttribute);
    const Dims mark = marked ? node.ints(graph::kSourceAttribute) : Dims{};
    folded.names.push_back(marked ? model.source_nodes[mark[0]].name : node.name());
    folded.kept.push_back(marked && mark[1] != 0);
    node.attributes.erase(graph::kSourceAttribute);
  }
  model.source_nodes.clear();
  folded.model = std::move(model);
  return folded;
}

LayerGraph find_layers(FoldedModel folded) {
  LayerGraph network{std::move(folded)};
  LayerFinder(network).run();
  return network;
}

std::vector<Format> formats_to_try(const LayerGraph& network, const Layer& layer,
                                   const target::Chip& chip) {
  // With more rows a product is bound by its arithmetic, and narrow weights save none.
  constexpr std::int64_t kMostRowsForNarrowWeights = 16;
  const auto could_gain = [&](const FormatInfo& info) {
    if (info.input == InputRounding::BFloat16) {
      return compiler::gains_from_bfloat16(chip) && layer.groups == 1 &&
             bfloat16_pair_axes(network.graph(), network.graph().nodes[layer.node]);
    }
    if (info.weight_bits == 7 && !compiler::gains_from_7_bit_weights(chip)) return false;
    if (info.input == InputRounding::Static) return true;
    if (layer.is_conv || info.weight_bits == 0) return false;
    return info.input == InputRounding::Dynamic || layer.rows <= kMostRowsForNarrowWeights;
  };
  std::vector<Format> formats;
  for (const FormatInfo& info : kFormats) {
    if (could_gain(info)) formats.push_back(info.format);
  }
  return formats;
}

}  // namespace aoe::precision
