// Kernels in which a thread group computes each element of the result.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "compiler/gpu/family.h"
#include "compiler/gpu/thread_groups.h"

namespace aoe::compiler::gpu {

using Position = std::vector<Expr>;

/// A tensor's element at `position`. The tensor broadcasts along its axes of size 1.
Array element_at(const graph::Subgraph& subgraph, const Arguments& arguments, graph::ValueId id,
                 const Position& position);

/// The context in which an operator emits the code for one element.
struct Element {
  using Term = std::function<Expr(const Position& digits)>;

  DeviceBuilder& code;
  const graph::Subgraph& subgraph;
  const Arguments& arguments;
  const ThreadGroups& groups;
  const GroupThread& member;
  Position position;
  /// Reduces `term` over all indices of `ElementWork::terms`, in float32 or in int64.
  std::function<Expr(Reduction, graph::DType, const Term&)> reduce;
  /// Whether this thread writes the results.
  Expr writes;

  /// These two address an element of the heavy operator's operand or result number `index`.
  [[nodiscard]] Array operand(std::size_t index, const Position& at) const;
  [[nodiscard]] Array result(std::size_t index, const Position& at) const;
  /// Applies the epilogue, if there is one, and writes a result of the heavy operator at
  /// `position`.
  void finish(std::size_t index, const Expr& value) const;
};

struct ElementWork {
  /// The positions to compute. Adjacent threads take positions in the order of its strides.
  graph::TensorType result;
  graph::Dims terms;
  bool terms_adjacent = false;
  /// Whether blocks may share an element. The body must then reduce exactly once.
  bool may_split = false;
  /// An axis along which adjacent results read mostly the same data, so one thread should compute
  /// several.
  std::optional<std::size_t> reuse_axis;
  std::function<void(const Element&)> body;
};

FamilyPointer make_elements(const graph::Subgraph& subgraph, const Target& target,
                            ElementWork work);

}  // namespace aoe::compiler::gpu
