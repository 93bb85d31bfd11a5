// RNN, GRU, LSTM and DynamicQuantizeLSTM.
//
// On a CPU they become loops, whose nodes have the attributes aoe_direction and aoe_part. The part
// "inputs" gives the input's terms of all steps, [time, batch, gates × hidden]. The part "step"
// takes one step's terms and states, without the axes of time and direction, and gives its output
// and new states. Without those attributes, as for a device, the layer is unrolled.
#include <fmt/format.h>

#include <algorithm>

#include "frontend/onnx/node_context.h"
#include "frontend/onnx/ops/gate_activations.h"
#include "frontend/onnx/ops/quantized_operands.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

constexpr std::int64_t kMaxTimeSteps = 1024;

/// Each enumerator's value is the cell's number of gates.
enum class Cell : std::uint8_t { Plain = 1, Gru = 3, Lstm = 4 };

class RnnConverter {
 public:
  /// With `quantized`, the weights are bytes, and each product quantises its other operand.
  RnnConverter(NodeContext& op, Cell cell, bool quantized = false)
      : op_(op),
        b_(op.builder),
        cell_(cell),
        gates_(static_cast<std::int64_t>(cell)),
        batch_first_(op.flag("layout")),
        direction_(op.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        reset_after_(cell == Cell::Gru && op.flag("linear_before_reset")),
        quantized_(quantized),
        input_weights_(weights(1, 8)),
        state_weights_(weights(2, 10)) {
    const bool one_step = op.has("aoe_part") && op.text("aoe_part") == "step";
    require(b_.rank(op.float_input(0)) == (one_step ? 2 : 3) && b_.rank(state_weights_) == 3 &&
                b_.elements(op.input(0)) > 0 && b_.elements(state_weights_) > 0,
            "its input and weights must have 3 axes, and not be empty");
    x_ = one_step ? op.input(0) : in_layout(op.input(0), {1, 0, 2});
    hidden_ = b_.shape(state_weights_)[2];
    require(op.integer("hidden_size", hidden_) == hidden_, "its hidden_size is not its weights'");
    couples_gates_ = cell == Cell::Lstm && op.flag("input_forget");
    read_activations();
  }

  void run() {
    if (op_.has("aoe_part")) return run_part();
    require(b_.shape(x_)[0] <= kMaxTimeSteps,
            fmt::format("it has more than {} time steps", kMaxTimeSteps));
    std::vector<ValueId> sequences;
    std::vector<std::vector<ValueId>> finals(cell_ == Cell::Lstm ? 2 : 1);
    for (current_direction_ = 0; current_direction_ < directions_; ++current_direction_) {
      sequences.push_back(
          unsqueeze(b_, run_direction(direction_ == "reverse" || current_direction_ == 1), {1}));
      for (std::size_t i = 0; i < finals.size(); ++i)
        finals[i].push_back(b_.with_rank(state_[i], 3));
    }
    op_.output(in_layout(b_.concat(sequences, 1), {2, 0, 1, 3}));
    for (const auto& states : finals) op_.output(in_layout(b_.concat(states, 0), {1, 0, 2}));
  }

 private:
  using State = std::vector<ValueId>;

  /// Converts between the time-first layout and the node's.
  ValueId in_layout(ValueId x, const Dims& order) {
    return batch_first_ ? graph::permute(op_.graph, x, order) : x;
  }

  /// Reads [directions, gates × hidden, inputs]. Quantised weights have their last two axes
  /// swapped, and their scales and zero points are the inputs from `parameters` on.
  ValueId weights(std::size_t index, std::size_t parameters) {
    if (!quantized_) return op_.float_input(index);
    const ValueId bytes = byte_input(op_, index);
    const Dims shape = b_.shape(bytes);
    require(shape.size() == 3, "its weights must have 3 axes");
    const auto parameter = [&](ValueId given) {
      const bool per_gate = b_.shape(given) == Dims{shape[0], shape[2]};
      require(per_gate || b_.shape(given) == Dims{shape[0]},
              "its scales and zero points must be per direction, or per direction and column");
      return b_.reshape(given, {shape[0], 1, per_gate ? shape[2] : 1});
    };
    require(b_.dtype(op_.input(parameters + 1)) == b_.dtype(bytes),
            "its zero points must have the type of its weights");
    const QuantizedTensor w{bytes, parameter(op_.float_input(parameters)),
                            parameter(op_.input(parameters + 1))};
    return graph::transpose(op_.graph, dequantized(b_, w));
  }

  void read_activations() {
    std::vector<std::string> names;
    for (std::int64_t i = 0; i < directions_; ++i) {
      if (cell_ != Cell::Plain) names.emplace_back("Sigmoid");
      names.insert(names.end(), cell_ == Cell::Lstm ? 2 : 1, "Tanh");
    }
    const std::size_t count = names.size();
    if (op_.has("activations")) names = op_.texts("activations");
    require(names.size() >= count, "it lists too few activations");
    names.resize(count);
    activations_ = read_gate_activations(op_, names);
  }

  /// Returns the current direction's slice of an input, which must have this shape.
  ValueId direction_slice(ValueId all, std::string_view name, Dims shape) {
    shape.insert(shape.begin(), directions_);
    require(b_.shape(all) == shape,
            fmt::format("its input {} must have the shape {}", name, graph::shape_text(shape)));
    return squeeze(b_, b_.select(all, 0, {current_direction_}), {0});
  }

  /// Slices `count` gates, starting at `first`, from a tensor that has all gates along `axis`.
  ValueId gates(ValueId x, std::size_t axis, std::int64_t first, std::int64_t count = 1) {
    return graph::slice(op_.graph, x, axis, first * hidden_, count * hidden_);
  }

  ValueId linear(ValueId x, ValueId weight) {
    if (quantized_) x = dequantized(b_, quantize_dynamically(op_, x));
    return op_.graph.add(Opcode::Matmul, {x, graph::transpose(op_.graph, weight)});
  }

  ValueId activate(std::size_t which, ValueId x) {
    if (op_.has("clip")) {
      x = b_.map(Opcode::Hardtanh, {x, b_.number(-op_.real("clip")), b_.number(op_.real("clip"))});
    }
    return activations_[current_direction_ * std::ssize(activations_) / directions_ + which](b_, x);
  }

  void run_part() {
    current_direction_ = op_.integer("aoe_direction");
    require(current_direction_ >= 0 && current_direction_ < directions_,
            "it has no such direction");
    // Each part leaves some of the inputs and attributes to the other.
    op_.has(7);
    op_.has("clip");
    read_state_weights();
    const Dims shape = b_.shape(x_);
    if (shape.size() == 3)
      return op_.output(b_.reshape(input_terms(), {shape[0], shape[1], gates_ * hidden_}));
    state_ = {op_.float_input(5)};
    if (cell_ == Cell::Lstm) state_.push_back(op_.float_input(6));
    op_.output(advance(x_, 0));
    for (const ValueId state : state_) op_.output(state);
  }

  ValueId biases() { return direction_slice(op_.float_input(3), "B", {2 * gates_ * hidden_}); }

  void read_state_weights() {
    recurrent_ = direction_slice(state_weights_, "R", {gates_ * hidden_, hidden_});
    if (op_.has(3)) bias_ = gates(biases(), 0, gates_, gates_);
  }

  /// The input's contribution to the gates, [time × batch, gates × hidden].
  ValueId input_terms() {
    const Dims shape = b_.shape(x_);
    const ValueId weight = direction_slice(input_weights_, "W", {gates_ * hidden_, shape[2]});
    const ValueId terms = linear(b_.reshape(x_, {shape[0] * shape[1], shape[2]}), weight);
    return op_.has(3) ? b_.map(Opcode::Add, {terms, gates(biases(), 0, 0, gates_)}) : terms;
  }

  /// Takes one step, and returns its output. After the end of its sequence, a batch row keeps its
  /// state and outputs zeros.
  ValueId advance(ValueId terms, std::int64_t time) {
    State next = step(terms);
    ValueId output = next[0];
    if (op_.has(4)) {
      const ValueId lengths = b_.reshape(op_.input(4), {b_.shape(terms)[0], 1});
      const ValueId live =
          b_.map(Opcode::Gt, {lengths, b_.number(static_cast<double>(time))}, DType::Bool);
      output = b_.map(Opcode::Where, {live, next[0], b_.number(0)}, DType::Float32);
      for (std::size_t k = 0; k < next.size(); ++k)
        next[k] = b_.map(Opcode::Where, {live, next[k], state_[k]}, DType::Float32);
    }
    state_ = std::move(next);
    return output;
  }

  /// Runs one direction, and returns [time, batch, hidden].
  ValueId run_direction(bool backwards) {
    const Dims shape = b_.shape(x_);
    const std::int64_t batch = shape[1];
    const ValueId zeros = b_.filled({batch, hidden_}, 0, DType::Float32);
    const auto initial = [&](std::size_t index, std::string_view name) {
      if (!op_.has(index)) return zeros;
      return direction_slice(in_layout(op_.float_input(index), {1, 0, 2}), name, {batch, hidden_});
    };
    state_ = {initial(5, "initial_h")};
    if (cell_ == Cell::Lstm) state_.push_back(initial(6, "initial_c"));
    read_state_weights();
    const ValueId inputs = input_terms();
    std::vector<ValueId> outputs(shape[0]);
    for (std::int64_t i = 0; i < shape[0]; ++i) {
      const std::int64_t time = backwards ? shape[0] - 1 - i : i;
      outputs[time] = advance(graph::slice(op_.graph, inputs, 0, time * batch, batch), time);
    }
    return b_.reshape(b_.concat(outputs, 0), {shape[0], batch, hidden_});
  }

  /// The hidden state's contribution to `count` gates, starting at `first`.
  ValueId recurrent_term(ValueId h, std::int64_t first, std::int64_t count) {
    const ValueId y = linear(h, gates(recurrent_, 0, first, count));
    return bias_ ? b_.map(Opcode::Add, {y, gates(*bias_, 0, first, count)}) : y;
  }

  State step(ValueId input) {
    const ValueId h = state_[0];
    if (cell_ == Cell::Gru) return {gru_step(input, h)};
    const ValueId sums = b_.map(Opcode::Add, {recurrent_term(h, 0, gates_), input});
    if (cell_ == Cell::Plain) return {activate(0, sums)};
    // The order of the gates is input, output, forget and candidate.
    const auto gate = [&](std::int64_t index, ValueId cell) {
      const ValueId sum = gates(sums, 1, index);
      if (!op_.has(7)) return activate(0, sum);
      const ValueId peephole =
          gates(direction_slice(op_.float_input(7), "P", {3 * hidden_}), 0, index);
      return activate(0, b_.map(Opcode::Add, {sum, b_.map(Opcode::Mul, {cell, peephole})}));
    };
    const ValueId forget = couples_gates_ ? b_.map(Opcode::Sub, {b_.number(1), gate(0, state_[1])})
                                          : gate(2, state_[1]);
    const ValueId kept = b_.map(Opcode::Mul, {forget, state_[1]});
    const ValueId c =
        b_.map(Opcode::Add,
               {kept, b_.map(Opcode::Mul, {gate(0, state_[1]), activate(1, gates(sums, 1, 3))})});
    const GateActivation& cell_activation = activations_[current_direction_ * 3 + 2];
    return {b_.map(Opcode::Mul, {gate(1, c), cell_activation(b_, c)}), c};
  }

  /// The order of the gates is update, reset and candidate.
  ValueId gru_step(ValueId input, ValueId h) {
    const ValueId from_state = recurrent_term(h, 0, reset_after_ ? 3 : 2);
    const auto gate = [&](std::int64_t index) {
      return activate(0,
                      b_.map(Opcode::Add, {gates(input, 1, index), gates(from_state, 1, index)}));
    };
    const ValueId past = reset_after_ ? b_.map(Opcode::Mul, {gate(1), gates(from_state, 1, 2)})
                                      : recurrent_term(b_.map(Opcode::Mul, {gate(1), h}), 2, 1);
    return b_.map(Opcode::Lerp,
                  {activate(1, b_.map(Opcode::Add, {gates(input, 1, 2), past})), h, gate(0)});
  }

  NodeContext& op_;
  ModelBuilder& b_;
  Cell cell_;
  std::int64_t gates_;
  bool batch_first_;
  std::string_view direction_;
  std::int64_t directions_;
  bool reset_after_;
  bool couples_gates_ = false;
  bool quantized_;
  ValueId input_weights_;
  ValueId state_weights_;
  std::vector<GateActivation> activations_;
  ValueId x_ = 0;
  std::int64_t hidden_ = 0;

  // The state of the current direction.
  std::int64_t current_direction_ = 0;
  ValueId recurrent_ = 0;
  std::optional<ValueId> bias_;
  State state_;
};

}  // namespace

void add_recurrent_rules(Rules& rules) {
  rules["GRU"] = {[](NodeContext& op) { RnnConverter(op, Cell::Gru).run(); }};
  rules["LSTM"] = {[](NodeContext& op) { RnnConverter(op, Cell::Lstm).run(); }};
  rules["RNN"] = {[](NodeContext& op) { RnnConverter(op, Cell::Plain).run(); }};
  rules["com.microsoft.DynamicQuantizeLSTM"] = {
      [](NodeContext& op) { RnnConverter(op, Cell::Lstm, true).run(); }};
}

}  // namespace aoe::onnx
