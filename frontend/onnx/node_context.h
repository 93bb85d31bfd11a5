// The context of the rule for an ONNX operator, and the table of rules.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/decompositions/layout.h"
#include "frontend/onnx/attribute_reader.h"
#include "frontend/onnx/definition.h"
#include "frontend/onnx/model_builder.h"

namespace aoe::onnx {

using frontend::axis_range;
using frontend::broadcast_shapes;
using frontend::product;
using frontend::Repeat;
using frontend::require;
using frontend::wrap_axes;
using frontend::wrap_axis;

/// The value of an ONNX name: a tensor, or a sequence of tensors whose length is known.
struct TensorOrSequence {
  ValueId id = 0;
  std::optional<std::vector<ValueId>> sequence;
  ElementType held_type = 0;  ///< The tensor's own type, if it is one of `held_integers.h`.
  /// A rule may give a 16-bit result's float32 value here, for the next operator to read.
  std::optional<ValueId> unrounded;
};

/// Gives a rule a node's inputs, attributes and outputs. It tracks which ones the rule reads, so
/// that `finish` can refuse a node that has any others. Calling `has` counts as reading.
class NodeContext : public AttributeReader {
 public:
  NodeContext(ModelBuilder& into, const NodeDef& node, std::int64_t version,
              AttributeRefs attributes, std::vector<std::optional<TensorOrSequence>> inputs);

  ModelBuilder& builder;
  graph::Graph& graph;
  const std::int64_t opset;

  [[nodiscard]] std::size_t input_count() const { return inputs_.size(); }
  using AttributeReader::has;
  bool has(std::size_t index);
  const TensorOrSequence& argument(std::size_t index);
  ValueId input(std::size_t index);
  ValueId float_input(std::size_t index);
  /// The name of an input that the node has, in quotes.
  [[nodiscard]] std::string input_name(std::size_t index) const;
  std::vector<ValueId> inputs();
  /// An input that must be known when the model is converted.
  ValueId known(std::size_t index);
  Dims known_integers(std::size_t index);
  std::int64_t known_integer(std::size_t index);
  std::vector<double> known_reals(std::size_t index);

  /// Reads a list that is the attribute `name` before opset `since`, and input `index` from then
  /// on.
  std::optional<Dims> list(Name name, std::size_t index, std::int64_t since);

  [[nodiscard]] std::size_t output_count() const { return node_.outputs.size(); }
  [[nodiscard]] bool wants(std::size_t index) const;
  /// Sets the next output.
  void output(ValueId id) { outputs_.push_back({id}); }
  void output(TensorOrSequence argument) { outputs_.push_back(std::move(argument)); }

  /// Applies another operator's rule to `operands`, as of that opset, and returns its first output.
  /// The rule reads this node's attributes.
  ValueId apply_rule(Name rule, const std::vector<ValueId>& operands, std::int64_t version);
  /// The same in this node's opset, but the rule sees no attributes.
  ValueId apply_plain_rule(Name rule, const std::vector<ValueId>& operands);

  /// Returns the outputs. Refuses the node if the rule ignored an input, an attribute or an output.
  std::vector<TensorOrSequence> finish();

 private:
  const NodeDef& node_;
  std::vector<std::optional<TensorOrSequence>> inputs_;
  std::vector<TensorOrSequence> outputs_;
  std::set<std::size_t> seen_inputs_;
};

/// Leaves the node to a host operator if a table of indices for one axis would be too long.
void check_axis_table(std::int64_t length, std::string_view cause);
/// Refuses a type that kernels do not support. float64 gives float32: see
/// `ModelBuilder::set_float64_mode`.
DType supported_dtype(ElementType type);
/// Unlike the value's dtype, this distinguishes float64 from float32.
ElementType element_type_of(ModelBuilder& builder, ValueId id);
ValueId constant_of(ModelBuilder& builder, const TensorDef& tensor);
/// The same, but it also takes the types of `held_integers.h`.
TensorOrSequence held_constant_of(ModelBuilder& builder, const TensorDef& tensor);

/// How a rule gets its floating-point inputs.
enum class FloatInputs : std::uint8_t {
  Widened,  ///< As float32. Float32 outputs are rounded to the first input's type.
  Moved,    ///< Unchanged, because the rule only rearranges elements.
  Raw       ///< Unchanged, and the rule sets the float64 mode itself.
};

/// Whether a rule takes the types of `held_integers.h`. One whose floats are `Moved` always does.
enum class HeldIntegers : std::uint8_t { Refused, Read };

struct Rule {
  std::function<void(NodeContext&)> convert;
  FloatInputs floats = FloatInputs::Widened;
  HeldIntegers held = HeldIntegers::Refused;
};
/// By name, such as "Conv" or "com.microsoft.QGemm".
using Rules = std::map<std::string, Rule, std::less<>>;

const Rules& rules();
const Rule* find_rule(const OperatorId& op);
/// Whether the operator is `If`. It has no rule, because the translator inlines its branch.
bool is_branch(const OperatorId& op);

void add_attention_rules(Rules& rules);
void add_constant_rules(Rules& rules);
void add_convolution_rules(Rules& rules);
void add_dynamic_quantization_rules(Rules& rules);
void add_elementwise_rules(Rules& rules);
void add_fused_attention_rules(Rules& rules);
void add_fused_transformer_rules(Rules& rules);
void add_indexing_rules(Rules& rules);
void add_norm_rules(Rules& rules);
void add_pooling_rules(Rules& rules);
void add_product_rules(Rules& rules);
void add_qlinear_rules(Rules& rules);
void add_quantization_rules(Rules& rules);
void add_recurrent_rules(Rules& rules);
void add_reduction_rules(Rules& rules);
void add_resize_rules(Rules& rules);
void add_sequence_rules(Rules& rules);
void add_shape_rules(Rules& rules);

}  // namespace aoe::onnx
