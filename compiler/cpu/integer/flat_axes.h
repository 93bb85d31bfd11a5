// The offsets of a tensor's rows or pixels, when one index counts through several axes.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/builder.h"

namespace aoe::compiler::cpu::integer {

/// Axes that one index counts through in row-major order.
class FlatAxes {
 public:
  FlatAxes() = default;
  FlatAxes(const std::vector<ir::Expr>& extents, const std::vector<ir::Expr>& strides);

  [[nodiscard]] ir::Expr offset(const ir::Expr& index) const;
  /// Stores the offset of each of `indices` in `list`.
  void list_offsets(ir::Builder& code, const ir::Range& indices, const ir::Expr& list) const;
  /// Whether the offset is a multiple of the index, so that it needs no division.
  [[nodiscard]] bool is_linear() const { return extents_.size() <= 1; }
  /// Whether the offset needs a division by an open size, which is slow.
  [[nodiscard]] bool divides_at_run_time() const;

 private:
  // Innermost first. Axes that continue each other are merged.
  std::vector<ir::Expr> extents_;
  std::vector<ir::Expr> strides_;
};

std::vector<ir::Expr> extents_of(const graph::Subgraph& subgraph, graph::ValueId id);
std::vector<ir::Expr> strides_of(const graph::Subgraph& subgraph, graph::ValueId id);

/// The pixels of an image, which are one axis if an open subgraph guarantees equal distances.
FlatAxes pixel_axes(const graph::Subgraph& subgraph, graph::ValueId id);

}  // namespace aoe::compiler::cpu::integer
