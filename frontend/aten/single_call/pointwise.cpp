// Pointwise operators and copies. An ATen operator is matched by name to a row of the operator
// table, so a new row needs no code here.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/strides.h"
#include "frontend/decompositions/pointwise.h"
#include "graph/operators.h"
#include "graph/shapes.h"

namespace aoe::aten {
namespace {

/// Rows whose ATen namesake differs: ATen's comparisons return booleans, and the others take more
/// arguments. ATen has no operator for the rows of quantisation.
constexpr std::array kNotAten{Opcode::Copy,       Opcode::Eq,
                              Opcode::Ne,         Opcode::Lt,
                              Opcode::Le,         Opcode::Gt,
                              Opcode::Ge,         Opcode::Isnan,
                              Opcode::Elu,        Opcode::Softplus,
                              Opcode::Pow,        Opcode::Quantize,
                              Opcode::Dequantize, Opcode::AddDequantized};

/// Builds a pointwise call: reads its tensors and scalars, and lays out its result.
class Pointwise {
 public:
  explicit Pointwise(CallBuilder& builder)
      : b_(builder), g_(builder.part()), op_(base_name(builder.call().op)) {
    for (const auto& [name, value] : b_.call().arguments) {
      if (value.get<Tensor>() != nullptr) tensors_.push_back(type_of(name));
    }
    require(!tensors_.empty(), "it has no tensor");
    for (const TensorType& type : tensors_) shape_.resize(std::max(shape_.size(), type.rank()), 1);
    for (const TensorType& type : tensors_) {
      const auto joined = graph::broadcast(shape_, with_rank(type, shape_.size()).shape);
      require(joined.has_value());
      shape_ = joined.value_or(shape_);
    }
  }

  [[nodiscard]] const std::string& op() const { return op_; }
  [[nodiscard]] CallBuilder& builder() const { return b_; }
  [[nodiscard]] Graph& graph() const { return g_; }

  ValueId operand(Name name) {
    if (!b_.is_tensor(name)) return b_.scalar(name);
    const TensorType type = type_of(name);
    return b_.read(name, type.rank() == 0 ? type : with_rank(type, shape_.size()));
  }

  ValueId apply(Opcode op, std::vector<ValueId> operands) {
    return g_.add(op, std::move(operands));
  }

  ValueId times(ValueId value, Name factor) {
    return b_.equals(factor, 1) ? value : apply(Opcode::Mul, {value, b_.scalar(factor)});
  }

  void finish(ValueId value) {
    const std::string& full = b_.call().op;
    if (full[full.rfind('.') - 1] != '_') {
      b_.result(0, result_type(), value);
      return;
    }
    b_.update("self", value, b_.shaped("self", shape_).strides);
    b_.declare(0, std::size_t{0});
  }

 private:
  [[nodiscard]] TensorType type_of(Name name) const {
    // PyTorch too converts masks and integers before it computes a float32 result.
    if (b_.in_graph() && b_.traced_result().dtype == graph::DType::Float32) {
      return b_.any_tensor(name);
    }
    const bool is_mask = is_one_of(name, {"condition", "mask"});
    return b_.tensor(name, is_mask ? graph::DType::Bool : graph::DType::Float32);
  }

  [[nodiscard]] TensorType result_type() const {
    if (op_ == "masked_fill") return laid_out(shape_, false);
    if (op_ == "hardtanh") return empty_like(tensors_.front());
    std::vector<TensorType> operands = tensors_;
    // PyTorch passes these the forward input before the gradient, and the order decides the layout.
    if (is_one_of(op_, {"threshold_backward", "leaky_relu_backward"}))
      std::ranges::reverse(operands);
    // PyTorch wraps the scalar operand of these in a tensor, which counts for the layout.
    if (is_one_of(op_, {"add", "sub", "mul", "div", "fmod", "remainder"}) && operands.size() == 1)
      operands.emplace_back();
    return iterator_result(shape_, operands);
  }

  CallBuilder& b_;
  Graph& g_;
  std::string op_;
  std::vector<TensorType> tensors_;
  Dims shape_;
};

/// Applies the table's row that has the call's name to the arguments, in order.
ValueId from_table(Pointwise& p) {
  const CallBuilder& b = p.builder();
  std::string row = p.op();
  std::vector<ValueId> operands;
  for (const auto& [name, value] : b.call().arguments) {
    if (name == "alpha" && is_one_of(row, {"add", "sub"}) && !operands.empty()) {
      operands.back() = p.times(operands.back(), name);
    } else if (name == "approximate" && row.starts_with("gelu")) {
      require(is_one_of(b.text(name), {"none", "tanh"}));
      if (b.text(name) == "tanh") row.insert(4, "_tanh");
    } else if (name == "self_is_result") {
      require(!b.flag(name) || b.number("negative_slope") >= 0);
    } else {
      const auto* fill = row == "masked_fill" && name == "value" ? value.get<Tensor>() : nullptr;
      require(fill == nullptr || fill->shape.empty());
      operands.push_back(p.operand(name));
    }
  }
  return p.apply(graph::opcode_named(row), std::move(operands));
}

ValueId add_combination(Pointwise& p, Opcode combine) {
  const ValueId self = p.operand("self");
  const ValueId scaled = p.times(p.operand("tensor1"), "value");
  return p.apply(Opcode::Add, {self, p.apply(combine, {scaled, p.operand("tensor2")})});
}

ValueId clamp(Pointwise& p) {
  require(p.builder().has("min") || p.builder().has("max"));
  ValueId y = p.operand("self");
  if (p.builder().has("min")) y = p.apply(Opcode::ClampMin, {y, p.operand("min")});
  if (p.builder().has("max")) y = p.apply(Opcode::ClampMax, {y, p.operand("max")});
  return y;
}

ValueId power(Pointwise& p) {
  const ValueId x = p.operand("self");
  const double exponent = p.builder().number("exponent");
  frontend::GraphBuilder builder(p.graph());
  if (const auto y = frontend::power_by_arithmetic(builder, x, exponent, graph::DType::Float32))
    return *y;
  if (exponent == 1 && p.builder().in_graph()) return p.apply(Opcode::Copy, {x});
  if (std::abs(exponent) != 0.5 && p.builder().in_graph()) {
    return p.apply(Opcode::Pow, {x, p.operand("exponent")});
  }
  require(std::abs(exponent) == 0.5, "only the exponents 2, 3, -1, 0.5 and -0.5 have kernels");
  return p.apply(exponent > 0 ? Opcode::Sqrt : Opcode::Rsqrt, {x});
}

void clone(CallBuilder& b, bool converts) {
  const TensorType from = b.tensor("self");
  const std::string format = b.has("memory_format") ? b.text("memory_format") : "";
  const bool channels_last = format == "torch.channels_last" && from.rank() == 4;
  const bool named = channels_last || format == "torch.contiguous_format";
  require(named || is_one_of(format, {"", "torch.preserve_format"}),
          "its memory format is not supported");
  const TensorType to = named ? laid_out(from.shape, channels_last) : empty_like(from);
  require(converts || !same_layout(from, to), "it copies without changing the layout");
  Graph& g = b.part();
  b.result(0, to, g.add(Opcode::Copy, {b.read("self", from)}));
}

/// The casts that autocast inserts.
void to_copy(CallBuilder& b) {
  const auto usual = [&](Name name, Name value) { return !b.has(name) || b.text(name) == value; };
  require(b.widened() && b.has("dtype") && usual("dtype", "torch.float32"),
          "it is not a cast between float32 and 16 bits");
  require((b.on_cuda() ? !b.has("device") : usual("device", kCpu)) &&
              usual("layout", "torch.strided") && (!b.has("pin_memory") || !b.flag("pin_memory")),
          "it changes the device, the layout or the pinning");
  clone(b, true);
}

void copy(CallBuilder& b) {
  const TensorType to = b.tensor("self");
  const TensorType from = b.tensor("src");
  require(from.shape == to.shape, "it broadcasts");
  require(!same_layout(from, to), "it copies without changing the layout");
  Graph& g = b.part();
  b.update("self", g.add(Opcode::Copy, {b.read("src", from)}), to.strides);
  b.declare(0, std::size_t{0});
}

Rules::mapped_type rule(std::function<ValueId(Pointwise&)> compute) {
  return [compute = std::move(compute)](CallBuilder& b) {
    Pointwise p(b);
    p.finish(compute(p));
  };
}

}  // namespace

void add_pointwise_rules(Rules& rules) {
  const auto add = [&](Name name, Name overload, const Rules::mapped_type& lowering) {
    rules[fmt::format("aten.{}.{}", name, overload)] = lowering;
    rules[fmt::format("aten.{}_.{}", name, overload)] = lowering;
  };
  for (const graph::Operator& row : graph::operators()) {
    if (row.kind != graph::OpKind::Pointwise || std::ranges::count(kNotAten, row.opcode) > 0)
      continue;
    for (const Name overload : {"default", "Tensor", "Scalar", "self"}) {
      add(row.name, overload, rule(from_table));
    }
  }
  add("addcmul", "default", rule([](Pointwise& p) { return add_combination(p, Opcode::Mul); }));
  add("addcdiv", "default", rule([](Pointwise& p) { return add_combination(p, Opcode::Div); }));
  add("clamp", "default", rule(clamp));
  rules["aten.pow.Tensor_Scalar"] = rule(power);
  rules["aten.pow_.Scalar"] = rule(power);
  rules["aten.clone.default"] = [](CallBuilder& b) { clone(b, false); };
  rules["aten._to_copy.default"] = to_copy;
  rules["aten.copy_.default"] = copy;
}

}  // namespace aoe::aten
