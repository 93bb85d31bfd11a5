// The pointwise chain that follows a heavy operator, applied while its result is in registers.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "compiler/ir/builder.h"
#include "graph/graph.h"

namespace aoe::compiler::cpu {

class Epilogue {
 public:
  using Loader = std::function<ir::Expr(std::size_t, const ir::Expr&)>;
  /// May emit a node in its own way, given the node's operands.
  using Emitter =
      std::function<std::optional<ir::Expr>(const graph::Node&, std::span<const ir::Expr>)>;

  /// An empty epilogue.
  Epilogue() = default;
  /// Throws `std::invalid_argument` unless the subgraph is a heavy operator on its inputs,
  /// followed by pointwise operators that lead to its one output.
  explicit Epilogue(const graph::Subgraph& subgraph);

  [[nodiscard]] bool empty() const { return nodes_.empty(); }
  /// Whether its code is too long to repeat for each register of a tile.
  [[nodiscard]] bool is_long() const;
  [[nodiscard]] const std::vector<graph::ValueId>& tensors() const { return tensors_; }
  /// For each tensor that the chain reads, its strides along the result's axes.
  [[nodiscard]] const std::vector<graph::Dims>& operand_strides() const { return strides_; }
  /// The same as expressions. With open sizes, `operand_strides` has only the typical ones.
  [[nodiscard]] const std::vector<std::vector<ir::Expr>>& open_strides() const {
    return open_strides_;
  }

  /// Applies the epilogue to a vector. `load(i, tensor)` must give the matching lanes of operand
  /// `i`.
  ir::Expr apply(ir::Builder& code, const ir::Expr& value, const Loader& load,
                 const Emitter& emit = {}) const;
  /// The same for a vector of `active` results that starts at `position` and runs along
  /// `vector_axis`.
  ir::Expr apply(ir::Builder& code, const ir::Expr& value, std::span<const ir::Expr> position,
                 std::size_t vector_axis, const ir::Expr& active) const;

 private:
  std::vector<graph::Node> nodes_;
  std::vector<graph::DType> dtypes_;  ///< By `ValueId`.
  graph::ValueId source_ = 0;
  graph::ValueId result_ = 0;
  std::vector<graph::ValueId> tensors_;
  std::vector<graph::Dims> strides_;
  std::vector<std::vector<ir::Expr>> open_strides_;
};

/// Σ position[i] · strides[i]
ir::Expr offset_of(std::span<const ir::Expr> position, std::span<const std::int64_t> strides);
ir::Expr offset_of(std::span<const ir::Expr> position, const std::vector<ir::Expr>& strides);

}  // namespace aoe::compiler::cpu
