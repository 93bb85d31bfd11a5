// The operands and results of the operators that run an LSTM's or a GRU's cell over a sequence.
//
// They do only the work that is sequential. The product of the input with its weights, and all
// gradients of weights, are matmuls over the whole sequence. With g gates and a hidden size of h:
//
//   lstm       (x, w, h₀, c₀)         gives  y, saved, the last c
//   gru        (x, w, h₀, bias)       gives  y, saved
//   lstm_grad  (dy, w, saved, dc)     gives  dx, dh₀, dc₀
//   gru_grad   (dy, w, saved)         gives  dx, dh₀, the gradient of h wᵀ + bias
//
//   x      [steps, batch, g · h]   the input's terms of the gates, in PyTorch's order
//   w      [g · h, h]
//   bias   [1, 1, g · h]
//   y      [steps, batch, h]       a state has the same shape, with one step
//   saved  [steps, batch, 5 · h]   an LSTM's four gates and its previous c; a GRU's three gates,
//                                  the last gate's part of h wᵀ + bias, and its previous h
//
// With the attribute reverse = 1, the sequence runs from its last step to its first.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace aoe::graph {

struct Recurrence {
  static constexpr std::int64_t kSavedParts = 5;

  bool lstm = false;
  bool gradient = false;
  std::int64_t steps = 0;
  std::int64_t batch = 0;
  std::int64_t hidden = 0;

  [[nodiscard]] std::int64_t gates() const { return lstm ? 4 : 3; }
  [[nodiscard]] std::vector<Dims> operand_shapes() const;
  [[nodiscard]] std::vector<Dims> result_shapes() const;
};

/// Takes the shapes of the first two operands, which must have three and two axes.
Recurrence recurrence_of(Opcode op, const Dims& sequence, const Dims& weights);
Recurrence recurrence_of(const Graph& graph, const Node& node);

}  // namespace aoe::graph
