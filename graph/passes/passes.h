// The passes that change a graph's operators. `optimize.cpp` orders them. A pass may change
// rounding and nothing else: NaNs, infinities, zeros and ties must give the same results as before.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "graph/model.h"

namespace aoe::graph::passes {

/// Merges views, and drops plain copies and work on empty tensors.
Graph tidy(const Graph& graph);
/// Moves a pointwise operator ahead of a reshape or transpose that separates it from its producer.
/// Also drops the broadcast that separates it from a reduction over its own shape.
Graph sink_views(const Graph& graph);

/// Rewrites decomposed activations as the table's operators, and decomposed norms into the form of
/// `graph/composites.h`.
Graph recognise_functions(const Graph& graph);
/// Replaces two matmuls with a softmax between them by `attention`.
Graph recognise_attention(const Graph& graph);
/// Computes each half of a rotary embedding, or of its gradient, from the halves of its operands.
Graph split_rotations(const Graph& graph);

struct FoldedNorms {
  Graph graph;
  /// For each fold that depends on the weights' values: whether it was made.
  std::vector<bool> decisions;
};

/// Folds constant factors and terms after a convolution or matmul, such as a batch norm's, into its
/// weight and bias. See `OptimizeOptions::weights`.
FoldedNorms fold_norms(const Graph& graph, std::span<const std::shared_ptr<const char>> weights);
/// Whether a node is a float32 contraction that gains from bfloat16 operands. With
/// `beats_winograd`, so does a 3×3 convolution.
bool gains_from_rounding(const Graph& graph, const Node& node, bool beats_winograd);
/// Rounds the operands of the `chosen` nodes to bfloat16. This is the only pass that lowers
/// precision.
Graph round_operands(const Graph& graph, const std::function<bool(const Node&)>& chosen);
/// Whether a node is a convolution or pooling of volumes, or a gradient of one, and has no indices.
bool splits_into_images(const Graph& graph, const Node& node);
/// Rewrites those nodes as convolutions and poolings of images.
Graph split_volumes(const Graph& graph);
/// Gives the activations that the graph quantises this dtype, which is int8 or uint8.
Graph with_activation_dtype(const Graph& graph, DType dtype);
/// Moves `dequantize_linear` towards its readers, and replaces the products, poolings and residual
/// additions that read it by operators that work on the bytes.
Graph use_integer_operators(const Graph& graph,
                            std::span<const std::shared_ptr<const char>> weights);
/// Replaces a float matmul by dequantised weights with `dequantize_matmul`, and makes a look-up in
/// a dequantised table take the bytes first.
Graph keep_weights_narrow(const Graph& graph, std::span<const std::shared_ptr<const char>> weights);
/// Takes the maximum of a whole tensor row by row first, where that part then fuses into a norm.
Graph split_maxima_by_rows(const Graph& graph);
enum class NibbleWeights : std::uint8_t { Dequantized, All };
/// Halves the weights whose values have 4 bits: all of them, or those that are dequantised whole.
void store_nibbles(Model& model, NibbleWeights which);
/// Eliminates common subexpressions, and arithmetic that changes nothing.
Graph simplify(const Graph& graph);

}  // namespace aoe::graph::passes
