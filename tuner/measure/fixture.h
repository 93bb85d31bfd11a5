// A subgraph's sample inputs and the correct results for them, as the measuring worker keeps them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/reference/reference.h"

namespace aoe::tuner {

class Fixture {
 public:
  explicit Fixture(graph::Subgraph subgraph);

  [[nodiscard]] const graph::Subgraph& subgraph() const { return subgraph_; }
  [[nodiscard]] const graph::Inputs& inputs() const { return inputs_; }
  /// Computes the float64 reference, unless it has already.
  void compute_reference();
  /// Compares every element of a kernel's outputs with the reference, and says what is wrong.
  /// `slack` is allowed on top of the reference's own tolerance.
  [[nodiscard]] std::optional<std::string> fault_in(std::span<const void* const> outputs,
                                                    double slack) const;

  [[nodiscard]] std::int64_t bytes() const;
  /// The time that it took to make.
  [[nodiscard]] double cost_s() const { return cost_s_; }

 private:
  /// An ordinary float32 result is kept rounded and in the kernel's layout, in place of
  /// `exact.values`. One pass over both then compares them, which takes less than the kernel does.
  struct Output {
    graph::Expected exact;
    std::vector<float> rounded;
    double norm = 0;  ///< Of `rounded`.
  };

  graph::Subgraph subgraph_;
  graph::Inputs inputs_;
  std::vector<Output> outputs_;
  double cost_s_ = 0;
};

}  // namespace aoe::tuner
