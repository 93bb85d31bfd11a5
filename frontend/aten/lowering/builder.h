// What a lowering rule works with: a call's checked arguments, and the parts being built.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "frontend/aten/lower.h"

namespace aoe::aten {

/// Refuses the call. Like `Graph`, a rule does so by throwing `std::invalid_argument`.
void require(bool holds, std::string_view reason = "PyTorch would reject its arguments");

/// A kernel can only flag such an index, and on a GPU nothing reads the flag.
inline constexpr std::string_view kUncheckedIndex =
    "on CUDA, AOE could report an index out of range only by waiting for the GPU";

/// Arguments go by their names in the schema. One of the wrong kind refuses the call.
class Builder {
 public:
  using Name = std::string_view;

  Builder(const Call& call, bool in_graph, bool widened)
      : call_(call),
        device_(in_graph ? kCpu : device_of(call)),
        in_graph_(in_graph),
        widened_(widened) {}

  [[nodiscard]] const Call& call() const { return call_; }
  /// See `lower_in_graph`.
  [[nodiscard]] bool in_graph() const { return in_graph_; }
  /// PyTorch's CUDA kernels differ from its CPU ones in some results.
  [[nodiscard]] bool on_cuda() const { return device_ == kCuda; }
  /// Whether some float32 stands for a 16-bit float: see `precision.h`.
  [[nodiscard]] bool widened() const { return widened_; }
  /// Whether the schema has the argument, and it is not None.
  [[nodiscard]] bool has(Name name) const;
  /// The first of two names for one argument that the schema has, or else the second.
  [[nodiscard]] Name either(Name name, Name other) const { return has(name) ? name : other; }
  /// Plain memory on the call's device, and not empty.
  [[nodiscard]] graph::TensorType tensor(Name name,
                                         graph::DType dtype = graph::DType::Float32) const;
  /// The same, in whichever dtype it has.
  [[nodiscard]] graph::TensorType any_tensor(Name name) const;
  /// The type of a result of a call in a graph, where it is known beforehand.
  [[nodiscard]] graph::TensorType traced_result(std::size_t index = 0) const;
  /// A float32 tensor that must have this shape.
  [[nodiscard]] graph::TensorType shaped(Name name, const graph::Dims& shape) const;
  [[nodiscard]] bool flag(Name name) const;
  [[nodiscard]] std::int64_t integer(Name name) const;
  /// Booleans count as 0 and 1.
  [[nodiscard]] graph::Dims integers(Name name) const;
  /// `count` integers of at least `least`; a single one stands for all.
  [[nodiscard]] graph::Dims integers(Name name, std::size_t count, std::int64_t least) const;
  [[nodiscard]] const std::string& text(Name name) const;
  /// A rule may act on a scalar's value only where `shapes_kernel` says so.
  [[nodiscard]] bool equals(Name name, double value) const;
  [[nodiscard]] double number(Name name) const;

  /// Begins a part. The methods below add to the latest, until the next invalidates its graph.
  graph::Graph& part();
  /// The argument's memory, seen as `type`.
  graph::ValueId read(Name name, const graph::TensorType& type);
  graph::ValueId scalar(Name name);
  /// Makes `value` result `index`. PyTorch sees that memory as `type`, and the graph as `strides`.
  void result(std::size_t index, const graph::TensorType& type, graph::ValueId value,
              const graph::Dims& strides);
  void result(std::size_t index, const graph::TensorType& type, graph::ValueId value);
  void update(Name name, graph::ValueId value, const graph::Dims& strides);
  /// Sets a result that no kernel writes.
  void declare(std::size_t index, Result result);
  /// The `count` flags of `output_mask`, by which the call's parts can be asked for one by one.
  graph::Dims output_mask(std::size_t count);

  Lowering& lowering() { return lowering_; }

 private:
  [[nodiscard]] std::size_t index_of(Name name) const;
  template <class T>
  [[nodiscard]] const T& get(Name name) const;

  const Call& call_;
  std::string_view device_;
  bool in_graph_;
  bool widened_;
  Lowering lowering_;
};

/// An axis that may count from the end.
std::int64_t wrap_axis(std::int64_t axis, std::size_t rank);

/// By operator, with its overload.
using Rules = std::map<std::string, std::function<void(Builder&)>, std::less<>>;

void add_contraction_rules(Rules& rules);
void add_gather_rules(Rules& rules);
void add_norm_rules(Rules& rules);
void add_pointwise_rules(Rules& rules);
void add_pooling_rules(Rules& rules);
void add_reduction_rules(Rules& rules);
/// These are worth having only inside a graph, where they fuse or keep a region whole.
void add_graph_arithmetic_rules(Rules& rules);
void add_graph_movement_rules(Rules& rules);
void add_graph_norm_rules(Rules& rules);

}  // namespace aoe::aten
