// Runs the instructions of an interpreted model.
#pragma once

#include <stdexcept>
#include <unordered_map>
#include <vector>

#include "runtime/host/operator.h"
#include "runtime/om/interpreted.h"
#include "runtime/session/growing_value.h"

namespace aoe::runtime {

/// A kernel met an index out of range. It cannot tell which.
struct IndexFault : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// Any number of threads may use one at once.
class Interpreter {
 public:
  /// `model` must outlive it. `programs` are those of its regions, with their kernels loaded.
  /// Throws like `prepare` and `host::make_operator`.
  Interpreter(const om::Interpreted& model, std::vector<Program> programs, Threading threading);

  /// The inputs must fit `input_shapes`, and `symbols` has the sizes that those name. With
  /// `reserve`, outputs that append to an input get room for more. Throws `std::invalid_argument`,
  /// naming the node, if the inputs are not valid for the model.
  [[nodiscard]] std::vector<GrowingValue> run(std::vector<GrowingValue> inputs, graph::Dims symbols,
                                              bool reserve) const;

 private:
  class Frame;

  void make_operators(const om::Block& block);

  const om::Interpreted& model_;
  std::vector<Program> programs_;
  Threading threading_;
  std::unordered_map<const om::Instruction*, host::Operator> operators_;
};

}  // namespace aoe::runtime
