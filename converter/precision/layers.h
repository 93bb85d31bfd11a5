// Finds the layers of a model whose precision can be chosen, and the tensors between them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "converter/precision/formats.h"
#include "converter/precision/request.h"
#include "graph/model.h"
#include "target/chip.h"

namespace aoe::precision {

/// A model after the passes that change operators, so that its norms are folded.
struct FoldedModel {
  graph::Model model;
  /// For each node: the source node of a contraction, and whether `--keep_dtype` names it.
  std::vector<std::string> names;
  std::vector<bool> kept;
};

/// `model` is as its front end made it.
FoldedModel fold_model(graph::Model model, const NodeNames& kept, int opt_level);

/// A float32 convolution or matmul with constant weights, and its bias.
struct Layer {
  std::size_t node = 0;
  std::optional<std::size_t> bias_node;
  std::size_t input = 0;  ///< An index into `LayerGraph::activations`.
  bool is_conv = false;
  std::int64_t rows = 0;      ///< The results of each output channel.
  std::int64_t channels = 0;  ///< Output channels.
  std::int64_t terms = 0;     ///< In one sum.
  std::int64_t groups = 1;
  std::int64_t taps = 1;       ///< Consecutive terms that read the same input channel.
  std::vector<float> weights;  ///< [channels, terms]
  std::vector<float> bias;     ///< Zeros if it has none.

  /// The input channel that a weight multiplies.
  [[nodiscard]] std::int64_t input_channel(std::int64_t channel, std::int64_t term) const {
    return (channel / (channels / groups) * terms + term) / taps;
  }
};

/// A tensor that layers read.
struct Activation {
  graph::ValueId value = 0;
  std::size_t channel_axis = 0;
  std::int64_t channels = 0;
  std::vector<std::size_t> readers;  ///< Layers.
  /// The layers whose kernels could write it as bytes, directly or through max pooling and concats.
  /// Empty if another kernel writes it, or a reader needs its floats.
  std::vector<std::size_t> writers;
  /// Residual additions or poolings read it too. They can read the bytes, which adds an error.
  bool has_shortcut = false;
};

struct LayerGraph {
  FoldedModel folded;
  std::vector<Layer> layers;  ///< In the graph's order, without those that keep their dtype.
  std::vector<Activation> activations;

  [[nodiscard]] const graph::Graph& graph() const { return folded.model.graph; }
};

LayerGraph find_layers(FoldedModel folded);

/// The formats that could be faster than float32 for this layer on this chip.
std::vector<Format> formats_to_try(const LayerGraph& network, const Layer& layer,
                                   const target::Chip& chip);

}  // namespace aoe::precision
