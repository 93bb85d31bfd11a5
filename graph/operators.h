// The operator table.
//
// Operands of a pointwise operator have one rank, or rank 0, and broadcast along size-1 axes.
// The result may be given a larger shape that they broadcast to. Operands and result may have any
// dtype, so `copy` is also a cast:
//  - With a float result, the operands are read as float32 numbers.
//  - With any other, arithmetic and comparisons among integers are exact in int64. Bools count as
//    integers, and so does a whole `constant`. `div` truncates, and dividing by 0 gives 0.
//  - A result is converted as it would be in memory: to a narrower float by rounding to even, to a
//    bool by != 0, from a float to an integer towards zero, and to a narrower integer by wrapping.
// Logical and, or, xor and not are `minimum`, `maximum`, `ne`, and `eq` with 0.
// Contractions, windows, embeddings and attention take any floats, and compute in float32.
// Images are [n, c, h, w] and filters [k, c / groups, r, s], whatever their strides. A window has
// the attributes `stride`, `dilation` and `pad` (top, left); the result's shape gives the rest.
//
//   constant                            value
//   iota                                axis: the position along it; float32, int32 or int64
//   uniform (seed)                      random float32 in [0, 1), of up to 2^32 elements: a hash of
//                                       the row-major position and the seed, which is one int64 of
//                                       rank 0. Each use needs a seed of its own.
//   sum, amax (x)                       axes, which the result keeps with size 1; any dtypes
//   cumsum (x)                          axis; any dtypes
//   argmax (x)                          axis, kept with size 1; last: 0 or 1, which of equal
//   maxima;
//                                       int64. NaN is the greatest.
//   take (x, indices)                   axis: x[i... with indices[i...] at axis]. The indices are
//                                       int64 or int32, of x's rank, and broadcast against x along
//                                       the other axes. A negative one counts from the end, and one
//                                       out of range is a fault.
//   matmul (a, b)                       [..., m, k] x [..., k, n]; one rank, batch axes broadcast
//   conv (x, w)                         window, groups
//   conv_input_grad (dy, w)             window, groups; also a transposed convolution
//   conv_weight_grad (dy, x)            window, groups
//                                       These four may have tf32: a GPU may then round their
//                                       float32 operands to TF32, as if `Target::tf32` were set.
//   max_pool (x) -> y [, indices]       window, size; int64 indices h * width + w, as in PyTorch
//   max_pool_grad (dy, indices)         window, size
//   avg_pool (x), avg_pool_grad (dy)    window, size, counted: the rows and columns of padding
//                                       (top, left, bottom, right) that count in the divisor
//   embedding (table, ids)              [rows, width], int64 [n] -> [n, width]
//   embedding_grad (dy, ids)            skip: the padding row, or -1
//   attention (q, k, v, scale [, mask]) -> out, logsumexp [batch, head, query]
//   attention_grad (dout, q, k, v, out, logsumexp, scale [, mask]) -> dq, dk, dv
//                                       [batch, head, token, width]; for the attributes and the
//                                       masks, see `graph/attention_form.h`
//   view (x)                            strides, offset: see `graph/view.h`
//   concat (x, ...)                     axis
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "graph/formula.h"
#include "graph/graph.h"

namespace aoe::graph {

/// `Contraction`, `Window`, `Gather`, `Attention` and `Indexing` are the heavy kinds.
enum class OpKind : std::uint8_t {
  Source,
  Pointwise,
  Reduction,
  Contraction,
  Window,
  Gather,
  Attention,
  Indexing,  ///< Works along one axis: `take`, `argmax` and `cumsum`.
  Random,    ///< Part of a chain, but tied to its shape: no view or broadcast may pass through it.
  Alias,     ///< Its operands or its result lie within each other, so it needs no kernel.
  Opaque,    ///< Not in the table.
};

struct Operator {
  std::string_view name;
  OpKind kind;
  std::size_t arity;               ///< Not counting optional operands.
  std::optional<Formula> formula;  ///< Of a pointwise operator.
};

/// A pointwise operator has ATen's name and argument order wherever ATen has it.
std::span<const Operator> operators();
const Operator* find_operator(std::string_view name);
OpKind kind_of(const Node& node);
bool is_heavy(OpKind kind);
/// The subgraph's heavy operator, if it has one.
const Node* heavy_node(const Subgraph& subgraph);

}  // namespace aoe::graph
