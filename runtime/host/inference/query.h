// What the inference of a host operator's output types sees, and the table of inferences.
#pragma once

#include "runtime/host/implementation.h"

namespace aoe::host {

inline constexpr int64_t kOpen = -1;

/// Thrown where an inference needs a rank that is not known.
struct UnknownRank {};

struct Query : Node {
  std::span<const StaticType> inputs;
  std::span<const Value* const> constants;
  /// They start with the first input's type, and without a shape.
  std::vector<StaticType> outputs;

  [[nodiscard]] bool given(std::size_t index) const {
    return index < definition.inputs.size() && !definition.inputs[index].empty();
  }
  [[nodiscard]] ElementType type(std::size_t index) const;
  /// These throw `UnknownRank`.
  [[nodiscard]] Dims shape(std::size_t index) const;
  [[nodiscard]] Dims shape(std::size_t index, std::size_t rank) const;
  /// The number of elements of a short list.
  [[nodiscard]] std::size_t length(std::size_t index) const;

  /// Nothing unless the input is a constant.
  [[nodiscard]] std::optional<Dims> known(std::size_t index) const;
  /// The one element of a constant, or `kOpen`.
  [[nodiscard]] int64_t known_size(std::size_t index) const;
  /// The input's values as a shape. They are all open unless it is a constant.
  [[nodiscard]] Dims sizes(std::size_t index) const;
  /// The attribute `name` before opset `since`, and from then on the input if it is a constant.
  std::optional<Dims> known_list(Name name, std::size_t index, int64_t since);
  /// Reads the constants as a call's inputs.
  [[nodiscard]] Call call() const { return {constants}; }

  void set(Dims sizes, std::size_t index = 0) {
    if (index < outputs.size()) outputs[index].shape = std::move(sizes);
  }
  void set_type(ElementType to, std::size_t index = 0) {
    if (index < outputs.size()) outputs[index].type = to;
  }
};

/// The product of the sizes in [first, last), or `kOpen`.
int64_t open_product(const Dims& shape, std::size_t first = 0, std::size_t last = SIZE_MAX);
Dims open_broadcast(Dims a, Dims b);

using Inferences = std::map<std::string_view, void (*)(Query&)>;
void add_movement_inferences(Inferences& table);
void add_computing_inferences(Inferences& table);

}  // namespace aoe::host
