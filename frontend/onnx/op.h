// What the rule for one ONNX operator works with: a node's inputs, attributes and outputs.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/onnx/definition.h"
#include "frontend/onnx/draft.h"

namespace aoe::onnx {

/// What an ONNX name stands for: a tensor, or a sequence whose length is known.
struct Binding {
  ValueId id = 0;
  std::optional<std::vector<ValueId>> sequence;
};

using AttributeRefs = std::map<std::string_view, const AttributeDef*>;

/// Refuses the node, by throwing `std::invalid_argument`.
void require(bool holds, std::string_view reason);

/// It notes which inputs and attributes a rule looks at, so that no other goes unnoticed.
class Op {
 public:
  using Name = std::string_view;

  Op(Draft& into, const NodeDef& node, std::int64_t version, AttributeRefs attributes,
     std::vector<std::optional<Binding>> inputs);

  Draft& draft;
  graph::Graph& graph;
  const std::int64_t opset;

  [[nodiscard]] std::size_t input_count() const { return inputs_.size(); }
  bool has(std::size_t index);
  const Binding& binding(std::size_t index);
  ValueId input(std::size_t index);
  ValueId float_input(std::size_t index);
  std::vector<ValueId> inputs();
  /// An input that must be known when the model is converted.
  ValueId known(std::size_t index);
  Dims known_integers(std::size_t index);
  std::int64_t known_integer(std::size_t index);
  std::vector<double> known_reals(std::size_t index);

  bool has(Name name);
  /// Without a fallback, the attribute must be there.
  std::int64_t integer(Name name, std::optional<std::int64_t> fallback = {});
  bool flag(Name name, bool fallback = false);
  double real(Name name, std::optional<double> fallback = {});
  Dims integers(Name name, std::optional<Dims> fallback = {});
  std::vector<double> reals(Name name);
  std::string text(Name name);
  std::vector<std::string> texts(Name name);
  /// One of `options`, the first of which is the default.
  std::string_view choice(Name name, std::initializer_list<std::string_view> options);
  const TensorDef& tensor(Name name);
  const GraphDef& branch(Name name);
  /// A list that was the attribute `name` until opset `since` made it the input `index`.
  std::optional<Dims> list(Name name, std::size_t index, std::int64_t since);

  [[nodiscard]] std::size_t output_count() const { return node_.outputs.size(); }
  [[nodiscard]] bool wants(std::size_t index) const;
  /// Sets the next output.
  void output(ValueId id) { outputs_.push_back({id}); }
  void output(Binding binding) { outputs_.push_back(std::move(binding)); }

  /// The outputs. Refuses any input, attribute or output that the rule left alone.
  std::vector<Binding> finish();

 private:
  template <class T>
  const T& get(Name name, std::string_view kind);

  const NodeDef& node_;
  AttributeRefs attributes_;
  std::vector<std::optional<Binding>> inputs_;
  std::vector<Binding> outputs_;
  std::set<std::string_view> seen_attributes_;
  std::set<std::size_t> seen_inputs_;
};

/// An axis that may count from the end.
std::int64_t axis_of(std::int64_t axis, std::size_t rank);
/// In the given order. None may be listed twice.
Dims axes_of(Dims axes, std::size_t rank);
/// From `first` up to, and without, `last`.
Dims axis_range(std::size_t first, std::size_t last);
/// Refuses a type that kernels lack. A double gives float32: see `Draft::set_float64_mode`.
DType supported_dtype(ElementType type);
/// Unlike its dtype, this tells float64 from float32.
ElementType element_type_of(Draft& draft, ValueId id);
ValueId constant_of(Draft& draft, const TensorDef& tensor);

/// How a rule gets its floating-point inputs.
enum class Floats : std::uint8_t {
  Widened,   ///< As float32. Its float32 outputs are rounded back to the type of the first.
  Moved,     ///< As they are. It only moves them.
  Inspected  ///< As they are, and it sets the draft's float64 mode itself.
};

struct Rule {
  std::function<void(Op&)> convert;
  Floats floats = Floats::Widened;
};
using Rules = std::map<std::string, Rule, std::less<>>;

const Rules& rules();
const Rule* find_rule(const OperatorId& op);
/// `If` has no rule, as it is the translator that enters graphs.
bool is_branch(const OperatorId& op);

void add_attention_rules(Rules& rules);
void add_constant_rules(Rules& rules);
void add_convolution_rules(Rules& rules);
void add_elementwise_rules(Rules& rules);
void add_indexing_rules(Rules& rules);
void add_norm_rules(Rules& rules);
void add_pooling_rules(Rules& rules);
void add_product_rules(Rules& rules);
void add_quantization_rules(Rules& rules);
void add_recurrent_rules(Rules& rules);
void add_reduction_rules(Rules& rules);
void add_resize_rules(Rules& rules);
void add_sequence_rules(Rules& rules);
void add_shape_rules(Rules& rules);

}  // namespace aoe::onnx
