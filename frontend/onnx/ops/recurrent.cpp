// RNN, GRU and LSTM, unrolled over time.
#include <fmt/format.h>

#include <algorithm>

#include "frontend/onnx/ops/layout.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

constexpr std::int64_t kMaxTimeSteps = 1024;

/// Its value is the number of gates.
enum class Cell : std::uint8_t { Plain = 1, Gru = 3, Lstm = 4 };

class Recurrence {
 public:
  Recurrence(Op& op, Cell cell)
      : op_(op),
        d_(op.draft),
        cell_(cell),
        gates_(static_cast<std::int64_t>(cell)),
        batch_first_(op.flag("layout")),
        direction_(op.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        reset_after_(cell == Cell::Gru && op.flag("linear_before_reset")) {
    require(d_.rank(op.float_input(0)) == 3 && d_.rank(op.float_input(2)) == 3 &&
                d_.elements(op.input(0)) > 0 && d_.elements(op.input(2)) > 0,
            "its input and weights must have 3 axes, and not be empty");
    x_ = in_layout(op.input(0), {1, 0, 2});
    hidden_ = d_.shape(op.input(2))[2];
    require(op.integer("hidden_size", hidden_) == hidden_, "its hidden_size is not its weights'");
    require(cell != Cell::Lstm || !op.flag("input_forget"), "its attribute input_forget must be 0");
    require(d_.shape(x_)[0] <= kMaxTimeSteps,
            fmt::format("it has more than {} time steps", kMaxTimeSteps));
    read_activations();
  }

  void run() {
    std::vector<ValueId> sequences;
    std::vector<std::vector<ValueId>> finals(cell_ == Cell::Lstm ? 2 : 1);
    for (way_ = 0; way_ < directions_; ++way_) {
      sequences.push_back(with_axes(d_, sweep(direction_ == "reverse" || way_ == 1), {1}));
      for (std::size_t i = 0; i < finals.size(); ++i) finals[i].push_back(d_.raised(state_[i], 3));
    }
    op_.output(in_layout(d_.concat(sequences, 1), {2, 0, 1, 3}));
    for (const auto& ways : finals) op_.output(in_layout(d_.concat(ways, 0), {1, 0, 2}));
  }

 private:
  using State = std::vector<ValueId>;

  ValueId in_layout(ValueId x, const Dims& order) {
    return batch_first_ ? graph::permute(op_.graph, x, order) : x;
  }

  void read_activations() {
    std::vector<std::string> names;
    for (std::int64_t way = 0; way < directions_; ++way) {
      if (cell_ != Cell::Plain) names.emplace_back("Sigmoid");
      names.insert(names.end(), cell_ == Cell::Lstm ? 2 : 1, "Tanh");
    }
    const std::size_t count = names.size();
    if (op_.has("activations")) names = op_.texts("activations");
    require(names.size() >= count, "it lists too few activations");
    const std::map<std::string, Opcode> ours{
        {"Relu", Opcode::Relu}, {"Sigmoid", Opcode::Sigmoid}, {"Tanh", Opcode::Tanh}};
    for (std::size_t i = 0; i < count; ++i) {
      require(ours.contains(names[i]), fmt::format("its attribute activations holds {}; supported: "
                                                   "Relu, Sigmoid, Tanh",
                                                   quote(names[i])));
      activations_.push_back(ours.at(names[i]));
    }
  }

  /// This direction's part of an input.
  ValueId own(ValueId all, std::string_view name, Dims shape) {
    shape.insert(shape.begin(), directions_);
    require(d_.shape(all) == shape,
            fmt::format("its input {} must have the shape {}", name, graph::shape_text(shape)));
    return without_axes(d_, d_.select(all, 0, {way_}), {0});
  }

  ValueId gates(ValueId x, std::size_t axis, std::int64_t first, std::int64_t count = 1) {
    return graph::slice(op_.graph, x, axis, first * hidden_, count * hidden_);
  }

  ValueId linear(ValueId x, ValueId weight) {
    return op_.graph.add(Opcode::Matmul, {x, graph::transpose(op_.graph, weight)});
  }

  ValueId activated(std::size_t which, ValueId x) {
    if (op_.has("clip")) {
      x = d_.map(Opcode::Hardtanh, {x, d_.number(-op_.real("clip")), d_.number(op_.real("clip"))});
    }
    return d_.map(activations_[way_ * std::ssize(activations_) / directions_ + which], {x});
  }

  /// [time, batch, hidden]. Past the end of its sequence, a row keeps its state and shows zeros.
  ValueId sweep(bool backwards) {
    const Dims shape = d_.shape(x_);
    const std::int64_t batch = shape[1];
    const ValueId zeros = d_.filled({batch, hidden_}, 0, DType::Float32);
    const auto initial = [&](std::size_t index, std::string_view name) {
      if (!op_.has(index)) return zeros;
      return own(in_layout(op_.float_input(index), {1, 0, 2}), name, {batch, hidden_});
    };
    state_ = {initial(5, "initial_h")};
    if (cell_ == Cell::Lstm) state_.push_back(initial(6, "initial_c"));
    recurrent_ = own(op_.input(2), "R", {gates_ * hidden_, hidden_});
    const ValueId weight = own(op_.float_input(1), "W", {gates_ * hidden_, shape[2]});
    ValueId inputs = linear(d_.reshape(x_, {shape[0] * batch, shape[2]}), weight);
    if (op_.has(3)) {
      const ValueId both = own(op_.float_input(3), "B", {2 * gates_ * hidden_});
      inputs = d_.map(Opcode::Add, {inputs, gates(both, 0, 0, gates_)});
      bias_ = gates(both, 0, gates_, gates_);
    }
    std::vector<ValueId> shown(shape[0]);
    for (std::int64_t i = 0; i < shape[0]; ++i) {
      const std::int64_t time = backwards ? shape[0] - 1 - i : i;
      State next = step(graph::slice(op_.graph, inputs, 0, time * batch, batch));
      shown[time] = next[0];
      if (op_.has(4)) {
        const ValueId lengths = d_.reshape(op_.input(4), {batch, 1});
        const ValueId live =
            d_.map(Opcode::Gt, {lengths, d_.number(static_cast<double>(time))}, DType::Bool);
        shown[time] = d_.map(Opcode::Where, {live, next[0], d_.number(0)}, DType::Float32);
        for (std::size_t k = 0; k < next.size(); ++k) {
          next[k] = d_.map(Opcode::Where, {live, next[k], state_[k]}, DType::Float32);
        }
      }
      state_ = std::move(next);
    }
    return d_.reshape(d_.concat(shown, 0), {shape[0], batch, hidden_});
  }

  /// What the state adds to some of the gates.
  ValueId recalled(ValueId h, std::int64_t first, std::int64_t count) {
    const ValueId y = linear(h, gates(recurrent_, 0, first, count));
    return bias_ ? d_.map(Opcode::Add, {y, gates(*bias_, 0, first, count)}) : y;
  }

  State step(ValueId input) {
    const ValueId h = state_[0];
    if (cell_ == Cell::Gru) return {gru_step(input, h)};
    const ValueId sums = d_.map(Opcode::Add, {recalled(h, 0, gates_), input});
    if (cell_ == Cell::Plain) return {activated(0, sums)};
    // The gates are input, output and forget; then comes the candidate.
    const auto gate = [&](std::int64_t index, ValueId seen) {
      const ValueId sum = gates(sums, 1, index);
      if (!op_.has(7)) return activated(0, sum);
      const ValueId peephole = gates(own(op_.float_input(7), "P", {3 * hidden_}), 0, index);
      return activated(0, d_.map(Opcode::Add, {sum, d_.map(Opcode::Mul, {seen, peephole})}));
    };
    const ValueId kept = d_.map(Opcode::Mul, {gate(2, state_[1]), state_[1]});
    const ValueId c =
        d_.map(Opcode::Add,
               {kept, d_.map(Opcode::Mul, {gate(0, state_[1]), activated(1, gates(sums, 1, 3))})});
    const Opcode squash = activations_[way_ * 3 + 2];
    return {d_.map(Opcode::Mul, {gate(1, c), d_.map(squash, {c})}), c};
  }

  /// The gates are update and reset; then comes the candidate.
  ValueId gru_step(ValueId input, ValueId h) {
    const ValueId memory = recalled(h, 0, reset_after_ ? 3 : 2);
    const auto gate = [&](std::int64_t index) {
      return activated(0, d_.map(Opcode::Add, {gates(input, 1, index), gates(memory, 1, index)}));
    };
    const ValueId past = reset_after_ ? d_.map(Opcode::Mul, {gate(1), gates(memory, 1, 2)})
                                      : recalled(d_.map(Opcode::Mul, {gate(1), h}), 2, 1);
    return d_.map(Opcode::Lerp,
                  {activated(1, d_.map(Opcode::Add, {gates(input, 1, 2), past})), h, gate(0)});
  }

  Op& op_;
  Draft& d_;
  Cell cell_;
  std::int64_t gates_;
  bool batch_first_;
  std::string_view direction_;
  std::int64_t directions_;
  bool reset_after_;
  std::vector<Opcode> activations_;
  ValueId x_ = 0;
  std::int64_t hidden_ = 0;

  // Of the direction in hand.
  std::int64_t way_ = 0;
  ValueId recurrent_ = 0;
  std::optional<ValueId> bias_;
  State state_;
};

}  // namespace

void add_recurrent_rules(Rules& rules) {
  rules["GRU"] = {[](Op& op) { Recurrence(op, Cell::Gru).run(); }};
  rules["LSTM"] = {[](Op& op) { Recurrence(op, Cell::Lstm).run(); }};
  rules["RNN"] = {[](Op& op) { Recurrence(op, Cell::Plain).run(); }};
}

}  // namespace aoe::onnx
