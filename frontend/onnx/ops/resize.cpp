// Resize and Upsample, one axis after the other, through tables of indices and weights.
#include "frontend/onnx/node_context.h"
#include "frontend/onnx/ops/quantized_operands.h"
#include "frontend/onnx/ops/resize_plan.h"
#include "graph/composites.h"

namespace aoe::onnx {
namespace {

class ResizeConverter {
 public:
  ResizeConverter(NodeContext& op, bool legacy) : op_(op), b_(op.builder), plan_(op, legacy) {
    const auto given = [&](std::size_t i) { return op.has(i) && b_.elements(op.input(i)) > 0; };
    ResizeOperands operands;
    if (legacy) {
      operands.scales = op.opset < 9 ? op.reals("scales") : op.known_reals(1);
    } else {
      if (given(1) && plan_.crops()) operands.roi = op.known_reals(1);
      if (given(2)) operands.scales = op.known_reals(2);
      if (given(3)) operands.sizes = op.known_integers(3);
    }
    axes_ = plan_.axes(b_.shape(op.input(0)), operands);
  }

  ValueId run() {
    const ValueId x = op_.input(0);
    if (plan_.is_nearest()) return resized(x);
    if (!graph::is_byte(b_.dtype(x))) return resized(op_.float_input(0));
    return through_floats(b_, x, [&](ValueId floats) { return resized(floats); });
  }

 private:
  /// A filter with at most this many taps is unrolled into one fused sum.
  static constexpr std::int64_t kUnrolledTaps = 4;

  ValueId resized(ValueId x) {
    Dims repeats(axes_.size(), 1);
    // Resize the innermost axis first, while the tensor is still small, because it is the most
    // costly.
    for (std::size_t axis = axes_.size(); axis-- > 0;) {
      const ResizedAxis& s = axes_[axis];
      if (!s.changes()) continue;
      check_axis_table(std::max(s.output, s.input / 4), "it resizes too long an axis");
      const ResizeTable table = plan_.table(s);
      if (plan_.is_nearest() && only_repeats(s, table.indices)) {
        repeats[axis] = s.output / s.input;
      } else {
        x = table.weights.empty() ? b_.select(x, axis, table.indices) : interpolate(x, axis, table);
      }
    }
    x = repeat(b_, x, repeats, Repeat::Elements);
    for (std::size_t axis = axes_.size(); plan_.crops() && axis-- > 0;) {
      if (!axes_[axis].changes()) continue;
      const ValueId inside = b_.along(b_.floats(plan_.inside(axes_[axis])), axis, axes_.size());
      x = b_.map(Opcode::Where, {inside, x, b_.number(plan_.outside())}, b_.dtype(x));
    }
    return x;
  }

  static bool only_repeats(const ResizedAxis& s, const Dims& indices) {
    if (s.output == 0 || s.output % s.input != 0) return false;
    for (std::int64_t i = 0; i < s.output; ++i) {
      if (indices[i] != i / (s.output / s.input)) return false;
    }
    return true;
  }

  ValueId interpolate(ValueId x, std::size_t axis, const ResizeTable& table) {
    const std::int64_t outputs = axes_[axis].output;
    const auto term = [&](std::int64_t first, std::int64_t last) {
      const ValueId factors =
          b_.floats({table.weights.begin() + first, table.weights.begin() + last});
      const Dims indices(table.indices.begin() + first, table.indices.begin() + last);
      return b_.map(Opcode::Mul,
                    {b_.select(x, axis, indices), b_.along(factors, axis, axes_.size())});
    };
    if (table.taps <= kUnrolledTaps) {
      ValueId y = term(0, outputs);
      for (std::int64_t tap = 1; tap < table.taps; ++tap) {
        y = b_.map(Opcode::Add, {y, term(tap * outputs, (tap + 1) * outputs)});
      }
      return y;
    }
    Dims shape = b_.shape(x);
    shape[axis] = outputs;
    const auto along = static_cast<std::int64_t>(axis);
    shape.insert(shape.begin() + along, table.taps);
    const ValueId terms = b_.reshape(term(0, table.taps * outputs), shape);
    return squeeze(b_, graph::sum(b_.graph, terms, {along}), {along});
  }

  NodeContext& op_;
  ModelBuilder& b_;
  ResizePlan plan_;
  std::vector<ResizedAxis> axes_;
};

}  // namespace

void add_resize_rules(Rules& rules) {
  rules["Resize"] = {[](NodeContext& op) { op.output(ResizeConverter(op, op.opset < 11).run()); }};
  rules["Upsample"] = {[](NodeContext& op) { op.output(ResizeConverter(op, true).run()); }};
}

}  // namespace aoe::onnx
