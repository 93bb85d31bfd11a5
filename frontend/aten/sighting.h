// What one tensor sees of another in the same memory, said without strides. The planner may then
// lay that other one out as it likes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "graph/view.h"

namespace aoe::aten {

/// A tensor where it was traced.
struct Located {
  std::size_t storage = 0;
  std::int64_t offset = 0;
  graph::TensorType type;
};

struct Sighting {
  graph::Dims axes;  ///< Those of the base that move in memory, in its order.
  graph::View seen;  ///< Of the base with those axes alone.
};

/// Nothing if `tensor` is not a strided view of the elements of `base`.
std::optional<Sighting> sight(const Located& base, const Located& tensor);
/// Adds the views that lead from the value of the base to that of the tensor.
graph::ValueId look(graph::Graph& graph, graph::ValueId base, const Sighting& sighting);
/// Where the tensor lies once the base has this layout, if strides can say it.
std::optional<graph::View> relaid(const graph::TensorType& base, const Sighting& sighting);
/// Whether strides can say it for every layout: the tensor merges none of the base's axes.
bool survives_any_layout(const graph::Dims& base, const Sighting& sighting);

/// The same elements in the same places.
bool coincide(const Located& a, const Located& b);
/// Each element of one is one element of the other.
bool cover_each_other(const Located& a, const Located& b);

}  // namespace aoe::aten
