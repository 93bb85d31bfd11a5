// Stages that move a whole tensor: into a padded or reordered copy, or out of partial sums.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/builder.h"
#include "graph/tensor.h"

namespace aoe::kernels {

/// A type's axes from the largest stride to the smallest, after those of size 1.
std::vector<std::size_t> axis_order(const graph::TensorType& type);
/// A gapless float32 type with its axes in that order.
graph::TensorType dense_type(graph::Dims shape, const std::vector<std::size_t>& order);
/// A gapless type in the order of `type`, except that `axis` is innermost.
graph::TensorType with_innermost(const graph::TensorType& type, std::size_t axis);

struct Tensor {
  ir::Expr pointer;
  graph::TensorType type;
  std::optional<std::int64_t> partner;  ///< Of a source, as `emit_copy` takes it.
};

/// Copies `from` into `to`, starting at `origin`. Where `to` is larger it must be gapless, and the
/// rest of it is set to zero.
void relayout_stage(ir::Builder& code, const std::string& name, const Tensor& to,
                    const Tensor& from, const graph::Dims& origin, bool preparing = false);

/// Adds up `parts` gapless tensors that lie one after another, first to last, and writes the sum
/// to `to` in its own layout. It may overwrite the first of them.
void combine_stages(ir::Builder& code, const Tensor& to, const Tensor& first, std::int64_t parts);

}  // namespace aoe::kernels
