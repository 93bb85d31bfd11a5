// The context of a lowering rule: the call's checked arguments, and the parts being built.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "frontend/aten/single_call/lower.h"
#include "frontend/decompositions/axes.h"

namespace aoe::aten {

using frontend::axis_range;
using frontend::require;
using frontend::wrap_axis;
using graph::Dims;
using graph::DType;
using graph::Graph;
using graph::Opcode;
using graph::TensorType;
using graph::ValueId;

/// An argument's name in the operator's schema.
using Name = std::string_view;

/// Refuses the call unless PyTorch would accept its arguments. Like `Graph`, a rule refuses by
/// throwing `std::invalid_argument`.
inline void require(bool holds) { require(holds, "PyTorch would reject its arguments"); }

/// A kernel can only set a flag when an index is out of range, and on a GPU nothing reads that
/// flag.
inline constexpr std::string_view kUncheckedIndex =
    "on CUDA, AOE could report an index out of range only by waiting for the GPU";

/// Arguments are looked up by their names in the schema. An accessor refuses the call if the
/// argument is missing or has another type.
class CallBuilder {
 public:
  CallBuilder(const Call& call, bool in_graph, bool widened)
      : call_(call),
        device_(in_graph ? kCpu : device_of(call)),
        in_graph_(in_graph),
        widened_(widened) {}

  [[nodiscard]] const Call& call() const { return call_; }
  /// Whether the call is part of a traced graph. See `lower_in_graph`.
  [[nodiscard]] bool in_graph() const { return in_graph_; }
  /// Rules need this because some results of PyTorch's CUDA kernels differ from those on the CPU.
  [[nodiscard]] bool on_cuda() const { return device_ == kCuda; }
  /// Whether the call has 16-bit floats, which the rule sees as float32. See `precision.h`.
  [[nodiscard]] bool widened() const { return widened_; }
  /// Whether the schema has the argument, and it is not None.
  [[nodiscard]] bool has(Name name) const;
  [[nodiscard]] bool is_tensor(Name name) const;
  /// For an argument that schemas name differently: returns `name` if the call has it, else
  /// `other`.
  [[nodiscard]] Name either(Name name, Name other) const { return has(name) ? name : other; }
  /// The type of a tensor argument, which must be plain, on the call's device, and not empty.
  [[nodiscard]] TensorType tensor(Name name, DType dtype = DType::Float32) const;
  /// Like `tensor`, but accepts any dtype.
  [[nodiscard]] TensorType any_tensor(Name name) const;
  /// The type of a result. Only a call in a traced graph knows its results in advance.
  [[nodiscard]] TensorType traced_result(std::size_t index = 0) const;
  /// Like `tensor`, but the argument must have this shape.
  [[nodiscard]] TensorType shaped(Name name, const Dims& shape) const;
  [[nodiscard]] bool flag(Name name) const;
  [[nodiscard]] std::int64_t integer(Name name) const;
  /// Booleans count as 0 and 1.
  [[nodiscard]] Dims integers(Name name) const;
  /// Returns `count` integers, each at least `least`. A single integer is repeated.
  [[nodiscard]] Dims integers(Name name, std::size_t count, std::int64_t least) const;
  [[nodiscard]] const std::string& text(Name name) const;
  /// These two read a scalar. A rule may depend on its value only where `selects_kernel` allows.
  [[nodiscard]] bool equals(Name name, double value) const;
  [[nodiscard]] double number(Name name) const;

  /// Starts a new part, to which the methods below add. The next call invalidates the reference.
  Graph& part();
  /// Adds an input that views the argument's memory as `type`.
  ValueId read(Name name, const TensorType& type);
  ValueId scalar(Name name);
  /// Makes `value` the call's result `index`. PyTorch sees that memory as `type`, and the graph
  /// writes it with `strides`.
  void result(std::size_t index, const TensorType& type, ValueId value, const Dims& strides);
  void result(std::size_t index, const TensorType& type, ValueId value);
  /// Writes `value` to an argument, in place.
  void update(Name name, ValueId value, const Dims& strides);
  /// Sets a result that no kernel writes.
  void declare(std::size_t index, Result result);
  /// Reads the `count` flags of `output_mask`, and notes that it can select the call's parts.
  Dims output_mask(std::size_t count);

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

/// Maps an operator's name, with its overload, to its rule.
using Rules = std::map<std::string, std::function<void(CallBuilder&)>, std::less<>>;

void add_contraction_rules(Rules& rules);
void add_group_norm_rules(Rules& rules);
void add_gather_rules(Rules& rules);
void add_norm_rules(Rules& rules);
void add_pointwise_rules(Rules& rules);
void add_pooling_rules(Rules& rules);
void add_reduction_rules(Rules& rules);
/// `prefix` is "aten", or "aoe" for the twins of `python/aoe/_compile/upsampling.py`.
void add_upsampling_rules(Rules& rules, std::string_view prefix);
void add_weight_norm_rules(Rules& rules);
/// These rules pay off only inside a graph, where they fuse or avoid splitting a region.
void add_graph_arithmetic_rules(Rules& rules);
void add_graph_attention_rules(Rules& rules);
void add_graph_loss_rules(Rules& rules);
void add_graph_movement_rules(Rules& rules);
void add_graph_norm_rules(Rules& rules);
void add_recurrence_rules(Rules& rules);

}  // namespace aoe::aten
