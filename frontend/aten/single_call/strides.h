// Predicts the strides that PyTorch gives to results. Later operators choose their layout from
// those strides, including those of size-1 axes, so a kernel's results must match them.
#pragma once

#include <span>

#include "graph/tensor.h"

namespace aoe::aten {

/// PyTorch's `is_contiguous()`.
bool is_contiguous(const graph::TensorType& type);
/// Whether PyTorch's `suggest_memory_format()` is `ChannelsLast` or `ChannelsLast3d`.
bool suggests_channels_last(const graph::TensorType& type);
/// Whether the tensor is contiguous in some order of its axes.
bool is_dense(const graph::TensorType& type);
/// Whether the shapes and strides are equal, ignoring the strides of size-1 axes.
bool same_layout(const graph::TensorType& a, const graph::TensorType& b);

/// A dense float32 type, with the strides that PyTorch allocates.
graph::TensorType laid_out(graph::Dims shape, bool channels_last);
/// PyTorch's `empty_like`.
graph::TensorType empty_like(const graph::TensorType& type);
/// The result of a `TensorIterator` over operands that broadcast to `shape`.
graph::TensorType iterator_result(const graph::Dims& shape,
                                  std::span<const graph::TensorType> operands);

/// Views a vector as a tensor of that rank, in which it lies along axis 1.
graph::TensorType along_channels(const graph::TensorType& vector, std::size_t rank);
/// Adds leading axes of size 1, until the type has that rank.
graph::TensorType with_rank(graph::TensorType type, std::size_t rank);

}  // namespace aoe::aten
