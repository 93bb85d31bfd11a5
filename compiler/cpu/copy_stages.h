// Stages that copy a whole tensor, to pad it, to change its layout, or to add up partial sums.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compiler/cpu/copy.h"
#include "compiler/ir/builder.h"
#include "graph/tensor.h"

namespace aoe::compiler::cpu {

/// A type's axes: first those of size 1, and then the others by decreasing stride.
std::vector<std::size_t> axis_order(const graph::TensorType& type);
/// A dense float32 type with its axes in that order.
graph::TensorType dense_type(graph::Dims shape, const std::vector<std::size_t>& order);
/// A dense type in the order of `type`, except that `axis` is innermost.
graph::TensorType with_innermost(const graph::TensorType& type, std::size_t axis);

/// How many of `all` floats one task of a copying stage should read: `usual`, or fewer if threads
/// would otherwise be idle.
std::int64_t task_floats(const ir::Builder& code, std::int64_t all, std::int64_t usual);

struct Tensor {
  ir::Expr pointer;
  graph::TensorType type;
  std::optional<LaneTerms> lane_terms;  ///< Set on the source of a copy that packs lanes.
};

/// Copies `from` into `to`, starting at `origin`. If `to` is larger it must be dense, and the rest
/// of it is set to zero.
void relayout_stage(ir::Builder& code, const std::string& name, const Tensor& to,
                    const Tensor& from, const graph::Dims& origin, bool preparing = false);

/// Adds up, in order, `parts` dense tensors that are stored consecutively from `first`, and writes
/// the sum to `to`. It may overwrite `first`.
void combine_stages(ir::Builder& code, const Tensor& to, const Tensor& first, std::int64_t parts);

}  // namespace aoe::compiler::cpu
