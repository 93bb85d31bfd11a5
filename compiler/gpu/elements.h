// Kernels that give each element of a result to a team of threads.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "compiler/gpu/generator.h"
#include "compiler/gpu/team.h"

namespace aoe::kernels::gpu {

using Position = std::vector<Expr>;

/// The element at `position`, along whose axes of size 1 the tensor broadcasts.
Array element_at(const graph::Subgraph& subgraph, const Arguments& arguments, graph::ValueId id,
                 const Position& position);

/// What the threads of one element see.
struct Element {
  using Term = std::function<Expr(const Position& digits)>;

  Code& code;
  const graph::Subgraph& subgraph;
  const Arguments& arguments;
  const Teams& teams;
  const Member& member;
  Position position;
  /// Reduces `term` over all the digits of `ElementWork::terms`, in float32 or in int64.
  std::function<Expr(Reduction, graph::DType, const Term&)> reduce;
  /// Whether this thread writes the results.
  Expr writes;

  /// The heavy operator's operand or result of that number.
  [[nodiscard]] Array operand(std::size_t index, const Position& at) const;
  [[nodiscard]] Array result(std::size_t index, const Position& at) const;
  /// Writes a result of the heavy operator at `position`, through the epilogue if it has one.
  void finish(std::size_t index, const Expr& value) const;
};

struct ElementWork {
  /// The positions to cover. Adjacent threads follow its strides.
  graph::TensorType result;
  graph::Dims terms;
  bool terms_adjacent = false;
  /// Whether blocks may share an element. The body must then reduce exactly once.
  bool may_split = false;
  /// An axis along which neighbours read much the same, so that one thread should take several.
  std::optional<std::size_t> reuse_axis;
  std::function<void(const Element&)> body;
};

GeneratorPointer make_elements(const graph::Subgraph& subgraph, const Target& target,
                               ElementWork work);

}  // namespace aoe::kernels::gpu
