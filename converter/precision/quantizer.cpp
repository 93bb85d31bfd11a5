#include "converter/precision/quantizer.h"

#include <fmt/format.h>
#include <oneapi/tbb/parallel_for.h>

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "graph/composites.h"
#include "graph/optimize.h"
#include "graph/passes/rewriter.h"
#include "graph/quantization.h"
#include "graph/view.h"

namespace aoe::precision {
namespace {

using graph::Dims;
using graph::DType;
using graph::Node;
using graph::Opcode;
using graph::ValueId;
using Data = std::shared_ptr<const char>;

template <class Element>
Data share(std::vector<Element> values) {
  const auto owner = std::make_shared<const std::vector<Element>>(std::move(values));
  return {owner, reinterpret_cast<const char*>(owner->data())};
}

template <class Element>
Data share(const std::shared_ptr<const void>& owner, const std::vector<Element>& values) {
  return {owner, reinterpret_cast<const char*>(values.data())};
}

/// The operands of a `dequantize_linear`.
struct Bytes {
  ValueId values = 0;
  ValueId scale = 0;
  ValueId zero = 0;
};

/// Copies the float model node by node, and adds the nodes that round its tensors. Scales and zero
/// points are constant inputs, so that they reach no key.
class ModelCopy {
 public:
  explicit ModelCopy(const Quantizer& quantizer)
      : quantizer_(quantizer),
        network_(quantizer.network()),
        from_(network_.graph()),
        producers_(graph::producers(from_)),
        model_(network_.folded.model) {
    graph = graph::passes::copy_inputs(from_, renamed_);
  }

  /// `replace_layer(index)` returns the result of a layer that is not float32, with its bias.
  /// `replace_node(node)` may return the result of any other node.
  template <class ReplaceLayer, class ReplaceNode>
  void copy_nodes(const Mixture& mixture, const ReplaceLayer& replace_layer,
                  const ReplaceNode& replace_node) {
    std::map<std::size_t, std::optional<std::size_t>> replaced;
    for (std::size_t l = 0; l < network_.layers.size(); ++l) {
      if (mixture.formats[l] == Format::Float32) continue;
      replaced[network_.layers[l].node] = l;
      if (const auto bias = network_.layers[l].bias_node) replaced[*bias] = std::nullopt;
    }
    for (std::size_t n = 0; n < from_.nodes.size(); ++n) {
      const Node& node = from_.nodes[n];
      const std::size_t first = graph.nodes.size();
      if (const auto found = replaced.find(n); found != replaced.end()) {
        if (const std::optional<std::size_t> l = found->second) {
          renamed_[from_.nodes[network_.layers[*l].bias_node.value_or(n)].outputs[0]] =
              replace_layer(*l);
        }
      } else if (const std::optional<ValueId> result = replace_node(node)) {
        renamed_[node.outputs[0]] = *result;
      } else {
        graph::passes::copy_node(from_, node, graph, renamed_);
      }
      graph.label_nodes(first, node.label);
    }
    for (const ValueId id : from_.outputs) graph.outputs.push_back(renamed_[id]);
  }

  graph::Model finish() && {
    model_.graph = std::move(graph);
    return std::move(model_);
  }

  [[nodiscard]] ValueId renamed(ValueId id) const { return renamed_[id]; }

  ValueId constant(const Dims& shape, Data data, DType dtype = DType::Float32) {
    model_.input_names.push_back(fmt::format("weight{}", model_.weights.size()));
    model_.weights.push_back(std::move(data));
    return graph.input(graph::contiguous(shape, dtype), graph::Role::Constant);
  }
  ValueId scalar(float value) { return constant({}, share(std::vector{value})); }
  ValueId zero_point(std::uint8_t value, DType dtype = DType::Uint8) {
    return constant({}, share(std::vector{value}), dtype);
  }

  /// Adds a node like `node`, with other operands.
  ValueId add_like(const Node& node, std::vector<ValueId> operands) {
    const graph::TensorType type = graph::contiguous(from_.type(node.outputs[0]).shape);
    return graph.add(node.op, std::move(operands), node.attributes, {type}).front();
  }

  /// A layer's weights are [channels, terms]. These give them the shapes that its product takes.
  [[nodiscard]] Dims weight_shape(const Layer& layer) const {
    return layer.is_conv ? from_.type(from_.nodes[layer.node].inputs[1]).shape
                         : Dims{layer.channels, layer.terms};
  }
  ValueId as_weights(const Layer& layer, ValueId id) {
    return layer.is_conv ? id : graph::transpose(graph, id);
  }
  /// Flattens an activation, or its scale for each row, as the layer does.
  ValueId as_input(const Layer& layer, ValueId id) {
    if (layer.is_conv || graph.type(id).rank() == 0) return id;
    return graph::reshape(graph, id, {layer.rows, graph.type(id).shape.back()});
  }
  ValueId add_bias(const Layer& layer, ValueId product, Data bias) {
    const Dims shape = layer.is_conv ? Dims{1, layer.channels, 1, 1} : Dims{1, layer.channels};
    return graph.add(Opcode::Add, {product, constant(shape, std::move(bias))});
  }

  ValueId channel_scales(std::size_t a, InputRounding rounding, bool inverted = false) {
    const Activation& activation = network_.activations[a];
    std::vector<float> values = quantizer_.scales(a, rounding).scales;
    for (float& value : values) value = inverted ? 1 / value : value;
    Dims shape(from_.type(activation.value).rank(), 1);
    shape[activation.channel_axis] = activation.channels;
    return constant(shape, share(std::move(values)));
  }

  /// The activation's bytes. They stand for its values divided by the channels' scales. With
  /// `in_writers`, it is rounded before the poolings and concats that compute it.
  Bytes bytes(std::size_t a, InputRounding rounding, bool in_writers = false) {
    const auto [entry, added] = bytes_.try_emplace({a, rounding});
    if (!added) return entry->second;
    const Activation& activation = network_.activations[a];
    const ValueId factors = channel_scales(a, rounding, true);
    if (rounding == InputRounding::Dynamic) return entry->second = round_rows(a, factors);
    Bytes rounded{.scale = scalar(1), .zero = zero_point(quantizer_.scales(a, rounding).zero)};
    rounded.values = in_writers ? round_in_writers(activation.value, factors, rounded)
                                : round(activation.value, factors, rounded);
    return entry->second = rounded;
  }

  ValueId dequantize(const Bytes& x) { return graph::dequantize(graph, x.values, x.scale, x.zero); }

  graph::Graph graph;

 private:
  ValueId round(ValueId id, ValueId factors, const Bytes& like) {
    return graph::quantize(graph, graph.add(Opcode::Mul, {renamed_[id], factors}), like.scale,
                           like.zero);
  }

  ValueId round_in_writers(ValueId id, ValueId factors, Bytes like) {
    const Node& node = *producers_[id];
    if (node.op == Opcode::MaxPool) {
      like.values = round_in_writers(node.inputs[0], factors, like);
      return graph::quantize(graph, add_like(node, {dequantize(like)}), like.scale, like.zero);
    }
    if (node.op != Opcode::Concat) return round(id, factors, like);
    const std::int64_t axis = node.ints("axis")[0];
    std::vector<ValueId> parts;
    std::int64_t first = 0;
    for (const ValueId part : node.inputs) {
      const std::int64_t count = from_.type(part).shape[axis];
      const bool splits = graph.type(factors).shape[axis] > 1;
      parts.push_back(round_in_writers(
          part, splits ? graph::slice(graph, factors, axis, first, count) : factors, like));
      first += count;
    }
    return graph::concat(graph, std::move(parts), axis);
  }

  /// The zero point is fixed, so one reduction finds the scale at which a row just fits.
  Bytes round_rows(std::size_t a, ValueId factors) {
    constexpr double kLeastScale = 0x1p-80;
    const Activation& activation = network_.activations[a];
    const std::uint8_t zero = quantizer_.scales(a, InputRounding::Dynamic).zero;
    const ValueId x = graph.add(Opcode::Mul, {renamed_[activation.value], factors});
    const ValueId above = graph.add(Opcode::Mul, {x, scalar(1 / static_cast<float>(255 - zero))});
    const ValueId below = graph.add(Opcode::Mul, {x, scalar(-1 / static_cast<float>(zero))});
    const ValueId needed =
        graph.add(Opcode::Amax, {graph.add(Opcode::Maximum, {above, below})},
                  {{"axes", Dims{static_cast<std::int64_t>(activation.channel_axis)}}});
    Bytes rounded{.scale = graph.add(Opcode::Maximum, {needed, graph.constant(kLeastScale)}),
                  .zero = zero_point(zero)};
    rounded.values = graph::quantize(graph, x, rounded.scale, rounded.zero);
    return rounded;
  }

  const Quantizer& quantizer_;
  const LayerGraph& network_;
  const graph::Graph& from_;
  std::vector<const Node*> producers_;
  graph::Model model_;
  std::vector<ValueId> renamed_;
  std::map<std::pair<std::size_t, InputRounding>, Bytes> bytes_;
};

/// The activations whose shortcuts read bytes, by their values.
class ByteShortcuts {
 public:
  ByteShortcuts(const LayerGraph& network, const Mixture& mixture) {
    for (std::size_t a = 0; a < network.activations.size(); ++a) {
      const Activation& activation = network.activations[a];
      if (activation.has_shortcut && stays_in_bytes(activation, a, mixture)) {
        activations[activation.value] = a;
      }
    }
  }

  /// If the node is such a shortcut, copies it with `operand(activation)` in place of the tensor.
  template <class Operand>
  std::optional<ValueId> replace(ModelCopy& copy, const Node& node, const Operand& operand) const {
    const auto is_rounded = [&](ValueId id) { return activations.contains(id); };
    if ((node.op != Opcode::Add && kind_of(node) != graph::OpKind::Pooling) ||
        std::ranges::none_of(node.inputs, is_rounded)) {
      return std::nullopt;
    }
    std::vector<ValueId> operands;
    for (const ValueId id : node.inputs) {
      operands.push_back(is_rounded(id) ? operand(activations.at(id)) : copy.renamed(id));
    }
    return copy.add_like(node, std::move(operands));
  }

  std::map<ValueId, std::size_t> activations;
};

class MixtureBuilder {
 public:
  MixtureBuilder(const Quantizer& quantizer, const Mixture& mixture)
      : quantizer_(quantizer),
        network_(quantizer.network()),
        mixture_(mixture),
        shortcuts_(network_, mixture),
        copy_(quantizer) {}

  graph::Model build() && {
    copy_.copy_nodes(
        mixture_, [&](std::size_t l) { return add_layer(l); },
        [&](const Node& node) { return add_shortcut(node); });
    return std::move(copy_).finish();
  }

 private:
  Bytes bytes(std::size_t a, InputRounding rounding) {
    return copy_.bytes(a, rounding, stays_in_bytes(network_.activations[a], a, mixture_));
  }

  /// Pooling works on the bytes only if they have one scale, so the channels' scales come after it.
  std::optional<ValueId> add_shortcut(const Node& node) {
    const bool pools = kind_of(node) == graph::OpKind::Pooling;
    const auto result = shortcuts_.replace(copy_, node, [&](std::size_t a) {
      Bytes x = bytes(a, InputRounding::Static);
      if (!pools) x.scale = copy_.channel_scales(a, InputRounding::Static);
      return copy_.dequantize(x);
    });
    if (!result || !pools) return result;
    const ValueId scales =
        copy_.channel_scales(shortcuts_.activations.at(node.inputs[0]), InputRounding::Static);
    return copy_.graph.add(Opcode::Mul, {*result, scales});
  }

  ValueId add_layer(std::size_t l) {
    const Layer& layer = network_.layers[l];
    const Node& node = network_.graph().nodes[layer.node];
    const FormatInfo& format = info_of(mixture_.formats[l]);
    graph::Graph& graph = copy_.graph;
    if (format.input == InputRounding::BFloat16) {
      const ValueId product =
          copy_.add_like(node, {cast(graph, copy_.renamed(node.inputs[0]), DType::BFloat16),
                                cast(graph, copy_.renamed(node.inputs[1]), DType::BFloat16)});
      return layer.bias_node ? copy_.add_bias(layer, product, share(layer.bias)) : product;
    }
    const std::shared_ptr<const RoundedWeights>& rounded = quantizer_.weights(l, format.format);
    Dims shape = copy_.weight_shape(layer);
    Bytes w{.values = copy_.constant(shape, share(rounded, rounded->values), DType::Int8),
            .zero = copy_.zero_point(0, DType::Int8)};
    ValueId product = 0;
    if (format.multiplies_bytes()) {
      std::fill(shape.begin() + 1, shape.end(), 1);
      w.scale = copy_.constant(shape, share(rounded, rounded->scales));
      Bytes x = bytes(layer.input, format.input);
      x.values = copy_.as_input(layer, x.values);
      x.scale = copy_.as_input(layer, x.scale);
      product =
          copy_.add_like(node, {copy_.dequantize(x), copy_.as_weights(layer, copy_.dequantize(w))});
    } else {
      w.scale = copy_.constant({std::ssize(rounded->scales) / layer.channels, layer.channels},
                               share(rounded, rounded->scales));
      Node narrow = node;
      narrow.op = Opcode::DequantizeMatmul;
      narrow.attributes = {{"block", Dims{rounded->block}}, {"bits", Dims{format.weight_bits}}};
      product = copy_.add_like(narrow, {copy_.renamed(node.inputs[0]),
                                        copy_.as_weights(layer, w.values), w.scale, w.zero});
    }
    return copy_.add_bias(layer, product, share(rounded, rounded->bias));
  }

  const Quantizer& quantizer_;
  const LayerGraph& network_;
  const Mixture& mixture_;
  ByteShortcuts shortcuts_;
  ModelCopy copy_;
};

/// To the nearest, with ties to even. The weights are finite.
float to_bfloat16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::bit_cast<float>((bits + 0x7fffU + (bits >> 16U & 1U)) & 0xffff0000U);
}

class ProbeBuilder {
 public:
  ProbeBuilder(const Quantizer& quantizer, const Mixture& mixture)
      : quantizer_(quantizer),
        network_(quantizer.network()),
        mixture_(mixture),
        shortcuts_(network_, mixture),
        copy_(quantizer) {}

  ProbeModel build() && {
    std::map<std::size_t, ProbeModel::Probe> by_activation;
    const auto shortcut_operand = [&](std::size_t a) {
      ProbeModel::Probe& probe = by_activation.try_emplace(a, ProbeModel::Probe{a}).first->second;
      return switchable(a, InputRounding::Static, probe);
    };
    copy_.copy_nodes(
        mixture_, [&](std::size_t l) { return add_layer(l); },
        [&](const Node& node) { return shortcuts_.replace(copy_, node, shortcut_operand); });
    for (auto& entry : by_activation) probes_.shortcuts.push_back(std::move(entry.second));
    probes_.model = std::move(copy_).finish();
    probes_.rounded_weights = probes_.model.weights;
    for (auto& [position, data] : rounded_) probes_.rounded_weights[position] = std::move(data);
    return std::move(probes_);
  }

 private:
  /// Gives the newest constant its other contents, and returns its position.
  std::size_t when_rounded(Data data) {
    const std::size_t position = copy_.graph.inputs.size() - 1;
    rounded_[position] = std::move(data);
    return position;
  }

  ValueId switchable(std::size_t a, InputRounding rounding, ProbeModel::Probe& probe) {
    graph::Graph& graph = copy_.graph;
    const ValueId x = copy_.renamed(network_.activations[a].value);
    if (rounding == InputRounding::None) return x;
    const ValueId rounded =
        rounding == InputRounding::BFloat16
            ? cast(graph, cast(graph, x, DType::BFloat16), DType::Float32)
            : graph.add(Opcode::Mul, {copy_.dequantize(copy_.bytes(a, rounding)),
                                      copy_.channel_scales(a, rounding)});
    const ValueId on = copy_.scalar(0);
    probe.switches.push_back(when_rounded(share(std::vector{1.0F})));
    return graph.add(Opcode::Where, {on, rounded, x});
  }

  ValueId add_layer(std::size_t l) {
    const Layer& layer = network_.layers[l];
    const FormatInfo& format = info_of(mixture_.formats[l]);
    std::vector<float> weights;
    std::vector<float> bias = layer.bias;
    if (format.weight_bits == 0) {
      std::ranges::transform(layer.weights, std::back_inserter(weights), to_bfloat16);
    } else {
      const RoundedWeights& rounded = *quantizer_.weights(l, format.format);
      weights = dequantized_weights(layer, rounded, quantizer_.input_scales(l, format.format));
      bias = rounded.bias;
    }
    ProbeModel::Probe& probe = probes_.layers.emplace_back(ProbeModel::Probe{l});
    const ValueId x = copy_.as_input(layer, switchable(layer.input, format.input, probe));
    // The layer outlives the probes, so its weights need no copy.
    const Data unrounded = share(std::make_shared<const bool>(), layer.weights);
    const ValueId w = copy_.constant(copy_.weight_shape(layer), unrounded);
    probe.weights.push_back(when_rounded(share(std::move(weights))));
    const ValueId product =
        copy_.add_like(network_.graph().nodes[layer.node], {x, copy_.as_weights(layer, w)});
    const ValueId result = copy_.add_bias(layer, product, share(layer.bias));
    probe.weights.push_back(when_rounded(share(std::move(bias))));
    return result;
  }

  const Quantizer& quantizer_;
  const LayerGraph& network_;
  const Mixture& mixture_;
  ByteShortcuts shortcuts_;
  ModelCopy copy_;
  ProbeModel probes_;
  std::map<std::size_t, Data> rounded_;
};

/// The float weights of rounded layers would otherwise count as memory that the model reads.
void drop_unused_weights(graph::Model& model) {
  graph::Graph graph = graph::passes::Rewriter::apply(model.graph, {});
  std::vector<bool> used(graph.values.size());
  for (const ValueId id : graph.outputs) used[id] = true;
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) used[id] = true;
  }
  const std::vector<ValueId> inputs = std::exchange(graph.inputs, {});
  const auto names = std::exchange(model.input_names, {});
  const auto weights = std::exchange(model.weights, {});
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!used[inputs[i]] && graph.values[inputs[i]].role == graph::Role::Constant) continue;
    graph.inputs.push_back(inputs[i]);
    model.input_names.push_back(names[i]);
    model.weights.push_back(weights[i]);
  }
  model.graph = graph::passes::Rewriter::apply(graph, {});
}

}  // namespace

Quantizer::Quantizer(const LayerGraph& network, Calibration calibration)
    : network_(&network), calibration_(std::move(calibration)), weights_(network.layers.size()) {}

bool Quantizer::supports(std::size_t layer, Format format) const {
  return !info_of(format).multiplies_bytes() || !input_scales(layer, format).empty();
}

std::span<const float> Quantizer::input_scales(std::size_t layer, Format format) const {
  if (!info_of(format).multiplies_bytes()) return {};
  return scales(network_->layers[layer].input, info_of(format).input).scales;
}

const std::shared_ptr<const RoundedWeights>& Quantizer::weights(std::size_t layer,
                                                                Format format) const {
  return weights_[layer].at(static_cast<std::size_t>(format));
}

void Quantizer::round_weights_for(const Mixture& mixture, const support::Deadline& deadline) {
  tbb::parallel_for(std::size_t{0}, weights_.size(), [&](std::size_t l) {
    const FormatInfo& format = info_of(mixture.formats[l]);
    std::shared_ptr<const RoundedWeights>& slot =
        weights_[l].at(static_cast<std::size_t>(format.format));
    if (slot || format.weight_bits == 0 || deadline.passed()) return;
    slot = std::make_shared<const RoundedWeights>(
        round_weights(network_->layers[l], calibration_.layers[l], input_scales(l, format.format),
                      format.weight_bits));
  });
  check_time(deadline);
}

graph::Model Quantizer::build(const Mixture& mixture) const {
  graph::Model model = MixtureBuilder(*this, mixture).build();
  graph::lower_quantized(model);
  drop_unused_weights(model);
  return model;
}

ProbeModel Quantizer::build_probes(const Mixture& mixture) const {
  return ProbeBuilder(*this, mixture).build();
}

}  // namespace aoe::precision
