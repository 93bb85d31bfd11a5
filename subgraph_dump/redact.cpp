#include "subgraph_dump/redact.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <set>
#include <string>
#include <string_view>

#include "frontend/aten/single_call/lower.h"

namespace aoe::dump {
namespace {

/// The strings with which PyTorch's operators select a mode.
constexpr auto kModeWords = std::to_array<std::string_view>(
    {"none", "tanh", "floor", "trunc", "sum", "prod", "mean", "amax", "amin", "add", "multiply",
     "same", "valid", "constant", "reflect", "replicate", "circular", "left", "right"});
/// Integer arguments that are values, and not sizes, axes or positions.
constexpr auto kIntegerValues =
    std::to_array<std::string_view>({"low", "high", "from", "to", "seed"});
/// The exponents that have kernels of their own.
constexpr std::array kExponents{2.0, 3.0, -1.0, 0.5, -0.5};
/// Constants that models spell out in GELU and in masks. A converted model's kernels have them
/// built in.
constexpr std::array kFormulaConstants{0.044715,
                                       1.702,
                                       std::numbers::sqrt2,
                                       1 / std::numbers::sqrt2,
                                       std::numbers::sqrt2* std::numbers::inv_sqrtpi,
                                       double{std::numeric_limits<float>::lowest()}};

bool is_close(double a, double b) { return std::abs(a - b) <= 1e-7 * std::abs(b); }

/// Whether the number has one significant digit, like 6 or 0.01. A person wrote such a number; it
/// was not computed from data.
bool has_one_digit(double number) {
  const double unit = std::pow(10, std::floor(std::log10(std::abs(number))));
  return is_close(std::round(number / unit) * unit, number);
}

class Redactor {
 public:
  /// Collects attention's head sizes, from which its scale is derived.
  void note_head_size(const aten::Call& call) {
    const std::string op = aten::base_name(call.op);
    if (op != "bmm" && op != "baddbmm" && !op.starts_with("_scaled_dot_product")) return;
    for (const auto& [name, value] : call.arguments) {
      const auto* tensor = value.get<aten::Tensor>();
      if (tensor == nullptr || tensor->shape.empty()) continue;
      if (name == "self" || name == "batch1" || name == "query") {
        head_sizes_.insert(tensor->shape.back());
      }
    }
  }

  void redact(aten::Call& call) const {
    for (auto& [name, value] : call.arguments) redact(call.op, name, value);
  }

 private:
  void redact(const std::string& op, std::string_view name, aten::Value& value) const {
    const bool custom =
        !op.starts_with("aten.") && !op.starts_with("prims.") && !op.starts_with("aoe.");
    if (auto* list = std::get_if<aten::List>(&value.data)) {
      for (aten::Value& item : *list) redact(op, name, item);
    } else if (auto* scalar = std::get_if<aten::Scalar>(&value.data)) {
      if (!must_keep(op, name, scalar->value)) *scalar = placeholder(op, name, *scalar);
    } else if (auto* text = std::get_if<std::string>(&value.data)) {
      if (custom || !is_pytorch_word(name, *text)) text->clear();
    } else if (auto* integer = std::get_if<std::int64_t>(&value.data)) {
      if (custom || std::ranges::count(kIntegerValues, name) > 0) *integer = 0;
    }
  }

  static bool is_pytorch_word(std::string_view name, std::string_view text) {
    return name == "device" || name == "layout" || name == "memory_format" ||
           name.ends_with("dtype") || std::ranges::count(kModeWords, text) > 0;
  }

  [[nodiscard]] bool must_keep(const std::string& op, std::string_view name, double number) const {
    if (number == 0 || number == 1 || std::isinf(number)) return true;
    if (name == "exponent") return std::ranges::count(kExponents, number) > 0;
    const std::string base = aten::base_name(op);
    // A scale factor decides which pixels an upsampling reads.
    if (name.starts_with("scale") && base.find("upsample_") != std::string::npos) return true;
    if (base.starts_with("hardtanh") || base.starts_with("leaky_relu")) {
      return has_one_digit(number);
    }
    const auto is_number = [&](double known) { return is_close(number, known); };
    if (std::ranges::any_of(kFormulaConstants, is_number)) return true;
    const bool scales = base == "mul" || base == "div" || name == "scale" || name == "alpha";
    return scales && std::ranges::any_of(head_sizes_, [&](std::int64_t size) {
             const double root = std::sqrt(static_cast<double>(size));
             return base == "div" ? is_number(root)
                                  : is_number(1 / root) || is_number(1 / std::sqrt(root));
           });
  }

  /// Returns a number that is lowered like the real one, and that PyTorch accepts in a race.
  static aten::Scalar placeholder(const std::string& op, std::string_view name,
                                  const aten::Scalar& real) {
    if (std::abs(real.value) > std::numeric_limits<float>::max()) return {1e300};
    if (name == "exponent") return {4, real.integer};
    if (name == "min" || name == "min_val") return {-2, real.integer};
    if (name == "max" || name == "max_val" || real.integer) {
      return {op.starts_with("aten.leaky_relu") ? std::copysign(2, real.value) : 2, real.integer};
    }
    return {op.starts_with("aten.leaky_relu") ? std::copysign(0.5, real.value) : 0.5};
  }

  std::set<std::int64_t> head_sizes_;
};

}  // namespace

aten::Step redacted(aten::Step step) {
  const auto for_each_call = [&](const auto& visit) {
    for (aten::Event& event : step.events) visit(event.call);
    for (aten::TracedGraph& traced : step.graphs) {
      for (aten::Event& event : traced.events) visit(event.call);
    }
  };
  Redactor redactor;
  for_each_call([&](const aten::Call& call) { redactor.note_head_size(call); });
  for_each_call([&](aten::Call& call) { redactor.redact(call); });
  return step;
}

}  // namespace aoe::dump
