// Random subgraphs of each family.
#pragma once

#include <string>

#include "tests/compiler/subgraphs.h"

namespace aoe::test {

/// Random layouts of one dtype, most of which are dense.
LayoutOf typed_layouts(Draw& draw, graph::DType dtype);
graph::DType draw_float(Draw& draw);

graph::Subgraph matmul_of(const graph::TensorType& a, const graph::TensorType& b,
                          std::int64_t epilogue, const LayoutOf& layout_of);
graph::Subgraph conv_of(const Conv& conv, Opcode op, const LayoutOf& layout_of,
                        std::int64_t epilogue = 0, graph::Role filter = graph::Role::Tensor);
/// A pooling whose window has the size of `conv.w`. With `with_indices`, a max pool has both its
/// results.
graph::Subgraph pool_of(const Conv& conv, Opcode op, const LayoutOf& layout_of,
                        bool counts_padding = false, bool with_indices = false);
/// Normalises over the axes, and also gives the mean.
graph::Subgraph norm_of(const graph::TensorType& x, const graph::Dims& axes);
graph::Subgraph attention_of(const graph::Dims& q, std::int64_t keys, bool gradient, bool causal,
                             bool masked, const LayoutOf& layout_of);

graph::Subgraph sample_matmul(Draw& draw, graph::DType dtype);
graph::Subgraph sample_conv(Draw& draw, graph::DType dtype, Opcode op);
/// Consecutive values of `kind` cycle through the operators.
graph::Subgraph sample_window(Draw& draw, int kind);
graph::Subgraph sample_chain(Draw& draw, int kind);
graph::Subgraph sample_indexing(Draw& draw, int kind);
/// A depthwise convolution with a 1×1 convolution before it, after it, or both.
graph::Subgraph sample_separable(Draw& draw, bool before, bool after);

}  // namespace aoe::test
