#include "runtime/session/interpreter.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "runtime/port.h"
#include "runtime/profile.h"
#include "runtime/session/open_program.h"
#include "support/deadline.h"

namespace aoe::runtime {
namespace {

using host::Value;
using om::Instruction;
using om::Slot;

constexpr host::ElementType kInt32Type = 6;
constexpr host::ElementType kInt64Type = 7;
constexpr host::ElementType kBoolType = 9;

template <class T>
Value scalar_value(host::ElementType type, T number) {
  Value value = host::allocate(type, {});
  value.as<T>()[0] = number;
  return value;
}

template <class T>
T only_element(const Value& value, host::ElementType type, const char* what) {
  if (value.type == type && value.elements() == 1) return value.as<T>()[0];
  throw std::invalid_argument(fmt::format("its {} must be one {}", what, onnx::type_name(type)));
}

bool is_true(const Value& value) { return only_element<char>(value, kBoolType, "condition") != 0; }

Value stacked(const std::vector<Value>& parts) {
  graph::Dims shape = parts.front().shape;
  shape.insert(shape.begin(), std::ssize(parts));
  Value all = host::allocate(parts.front().type, std::move(shape));
  const std::int64_t bytes = parts.front().bytes();
  char* next = all.data.get();
  for (const Value& part : parts) {
    if (part.type != all.type || part.shape != parts.front().shape) {
      throw std::invalid_argument(fmt::format("a scan output changes its shape from {} to {}",
                                              bracketed(parts.front().shape),
                                              bracketed(part.shape)));
    }
    next = std::copy_n(part.data.get(), bytes, next);
  }
  return all;
}

StepNote note_of(const onnx::NodeDef& node, const std::vector<Value>& results) {
  const std::string op = onnx::operator_name(node.op) + " (host)";
  return {op,
          results.empty() ? op : op + " -> " + bracketed(results[0].shape),
          {node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name}};
}

}  // namespace

/// The values and symbols of one run.
class Interpreter::Frame {
 public:
  Frame(const Interpreter& interpreter, graph::Dims symbols, bool reserve)
      : interpreter_(interpreter),
        model_(interpreter.model_),
        values_(model_.constants.size()),
        symbols_(std::move(symbols)),
        reserve_(reserve) {}

  std::vector<GrowingValue> run(const om::Block& block, std::vector<GrowingValue> arguments) {
    for (std::size_t i = 0; i < arguments.size(); ++i)
      values_[block.parameters[i]] = std::move(arguments[i]);
    note_sizes(block.bindings, block.checks);
    for (const Instruction& instruction : block.instructions) {
      execute(instruction);
      note_sizes(instruction.bindings, instruction.checks);
      for (const Slot slot : instruction.releases) values_[slot] = {};
    }
    std::vector<GrowingValue> results;
    results.reserve(block.results.size());
    for (const Slot slot : block.results) results.push_back(pass_on(slot));
    return results;
  }

 private:
  const Value& read(Slot slot) {
    if (model_.constants[slot].data) return model_.constants[slot];
    if (values_[slot].capacity > 0) values_[slot] = {densified(values_[slot])};
    return values_[slot].value;
  }

  /// Like `read`, but the result keeps the room that the value has.
  GrowingValue pass_on(Slot slot) {
    if (model_.constants[slot].data) return {model_.constants[slot]};
    GrowingValue value = values_[slot];
    values_[slot].may_grow = false;
    return value;
  }

  void note_sizes(const std::vector<om::SizeBinding>& bindings,
                  const std::vector<om::SizeCheck>& checks) {
    for (const auto& [slot, axis, symbol] : bindings) {
      const graph::Dims& shape = values_[slot].value.shape;
      if (axis >= shape.size()) throw std::invalid_argument("a tensor has too few axes");
      symbols_[symbol] = shape[axis];
    }
    for (const om::SizeCheck& check : checks) {
      const std::int64_t size = check.size.evaluate(symbols_);
      const std::int64_t other = check.other.evaluate(symbols_);
      if (check.at_least ? size >= other : size == other) continue;
      throw std::invalid_argument(
          check.at_least ? fmt::format("{}: its input is too small", check.node)
                         : fmt::format("{}: it needs two sizes to be equal, and they are {} and {}",
                                       check.node, size, other));
    }
  }

  void execute(const Instruction& instruction) {
    if (instruction.kind == Instruction::Kind::Region) return run_region(instruction);
    if (instruction.kind == Instruction::Kind::Sizes) return make_sizes(instruction);
    try {
      if (instruction.kind == Instruction::Kind::Host) return run_operator(instruction);
      std::vector<GrowingValue> results =
          instruction.kind == Instruction::Kind::Loop
              ? run_loop(instruction)
              : run(instruction.blocks[is_true(read(instruction.inputs[0])) ? 0 : 1], {});
      for (std::size_t i = 0; i < results.size(); ++i)
        values_[instruction.outputs[i]] = std::move(results[i]);
    } catch (const IndexFault&) {
      throw;
    } catch (const std::invalid_argument& cause) {
      throw std::invalid_argument(onnx::in_node(instruction.node, cause.what()));
    }
  }

  void run_operator(const Instruction& instruction) {
    operands_.clear();
    for (const Slot slot : instruction.inputs)
      operands_.push_back(slot == om::kNoSlot ? nullptr : &read(slot));
    results_.assign(instruction.outputs.size(), {});
    Profile* const profile = Profile::active();
    const double start_s = profile != nullptr ? support::now_s() : 0;
    interpreter_.operators_.at (&instruction)(operands_, results_, interpreter_.threading_);
    if (profile != nullptr) {
      const double end_s = support::now_s();
      profile->events.push_back(
          {&instruction, note_of(instruction.node, results_), start_s, end_s});
    }
    for (std::size_t i = 0; i < results_.size(); ++i)
      values_[instruction.outputs[i]] = {std::move(results_[i])};
  }

  [[nodiscard]] Value allocate(const om::ShapedType& type) const {
    return host::allocate(type.type, graph::evaluate_all(type.shape, symbols_));
  }

  void make_sizes(const Instruction& instruction) {
    Value value = allocate(instruction.types[0]);
    const graph::Dims sizes = graph::evaluate_all(instruction.elements, symbols_);
    if (value.type == kInt64Type) {
      std::ranges::copy(sizes, value.as<std::int64_t>().begin());
    } else if (value.type == kInt32Type) {
      std::ranges::copy(sizes, value.as<std::int32_t>().begin());
    } else {
      std::ranges::copy(sizes, value.data.get());
    }
    values_[instruction.outputs[0]] = {std::move(value)};
  }

  void check_operand(const Value& value, const om::ShapedType& type,
                     const std::string& name) const {
    const auto same = [&](std::int64_t size, const om::Extent& wanted) {
      return size == wanted.evaluate(symbols_);
    };
    if (value.type == type.type && std::ranges::equal(value.shape, type.shape, same)) return;
    throw std::invalid_argument(fmt::format(
        "the tensor {} is {} {}, and the nodes that read it need {} {}", onnx::quote(name),
        onnx::type_name(value.type), bracketed(value.shape), onnx::type_name(type.type),
        bracketed(graph::evaluate_all(type.shape, symbols_))));
  }

  /// Makes the outputs that append to an input. Those with the same symbol get the same room.
  void prepare_appends(const Instruction& instruction, const om::Region& region) {
    for (const om::Append& append : region.appends) symbols_[append.spare] = -1;
    for (const auto& [input, output, axis, spare] : region.appends) {
      GrowingValue& past = values_[instruction.inputs[input]];
      check_operand(past.value, region.inputs[input], instruction.node.inputs[input]);
      const std::int64_t rows = region.outputs[output].shape[axis].evaluate(symbols_);
      const std::int64_t capacity =
          symbols_[spare] >= 0 ? rows + symbols_[spare] : capacity_for(past, axis, rows, reserve_);
      values_[instruction.outputs[output]] = grown(past, axis, rows, capacity);
      symbols_[spare] = capacity - rows;
    }
  }

  void run_region(const Instruction& instruction) {
    const om::Region& region = model_.regions[instruction.region];
    prepare_appends(instruction, region);
    inputs_.assign(region.inputs.size(), nullptr);
    outputs_.assign(region.outputs.size(), nullptr);
    for (const om::Append& append : region.appends) {
      inputs_[append.input] = outputs_[append.output] =
          values_[instruction.outputs[append.output]].value.data.get();
    }
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i] != nullptr) continue;
      const Value& value = read(instruction.inputs[i]);
      check_operand(value, region.inputs[i], instruction.node.inputs[i]);
      inputs_[i] = value.data.get();
    }
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      if (outputs_[i] != nullptr) continue;
      values_[instruction.outputs[i]] = {allocate(region.outputs[i])};
      outputs_[i] = values_[instruction.outputs[i]].value.data.get();
    }
    if (!run_at(interpreter_.programs_[instruction.region], region.sizes, symbols_, inputs_,
                outputs_, interpreter_.threading_)) {
      throw IndexFault("an index is out of range");
    }
  }

  std::vector<GrowingValue> run_loop(const Instruction& instruction) {
    const std::vector<Slot>& inputs = instruction.inputs;
    const std::int64_t trips =
        inputs[0] == om::kNoSlot
            ? std::numeric_limits<std::int64_t>::max()
            : only_element<std::int64_t>(read(inputs[0]), kInt64Type, "trip count");
    const bool conditional = inputs[1] != om::kNoSlot;
    // The iteration's number, the condition, and the values that are carried.
    std::vector<GrowingValue> state(inputs.size());
    for (std::size_t i = 2; i < inputs.size(); ++i) state[i] = pass_on(inputs[i]);
    bool going = !conditional || is_true(read(inputs[1]));
    std::vector<std::vector<Value>> scans(instruction.types.size());
    for (std::int64_t trip = 0; trip < trips && going; ++trip) {
      state[0] = {scalar_value(kInt64Type, trip)};
      state[1] = {scalar_value<char>(kBoolType, 1)};
      std::vector<GrowingValue> results = run(instruction.blocks[0], std::move(state));
      // ONNX Runtime also stops a loop that was given no condition.
      going = is_true(densified(results[0]));
      for (std::size_t i = 0; i < scans.size(); ++i)
        scans[i].push_back(densified(results[inputs.size() - 1 + i]));
      results.resize(inputs.size() - 1);
      results.emplace(results.begin());
      state = std::move(results);
    }
    state.erase(state.begin(), state.begin() + 2);
    for (std::size_t i = 0; i < scans.size(); ++i)
      state.push_back({scans[i].empty() ? allocate(instruction.types[i]) : stacked(scans[i])});
    return state;
  }

  const Interpreter& interpreter_;
  const om::Interpreted& model_;
  std::vector<GrowingValue> values_;
  graph::Dims symbols_;
  bool reserve_;
  // These only keep their memory from one instruction to the next.
  std::vector<const Value*> operands_;
  std::vector<Value> results_;
  std::vector<void*> inputs_;
  std::vector<void*> outputs_;
};

Interpreter::Interpreter(const om::Interpreted& model, std::vector<Program> programs,
                         Threading threading)
    : model_(model), programs_(std::move(programs)), threading_(threading) {
  for (Program& program : programs_) prepare(program, threading);
  make_operators(model.main);
}

void Interpreter::make_operators(const om::Block& block) {
  for (const Instruction& instruction : block.instructions) {
    if (instruction.kind == Instruction::Kind::Host)
      operators_.emplace(&instruction, host::make_operator(instruction.node));
    for (const om::Block& inner : instruction.blocks) make_operators(inner);
  }
}

std::vector<GrowingValue> Interpreter::run(std::vector<GrowingValue> inputs, graph::Dims symbols,
                                           bool reserve) const {
  return Frame(*this, std::move(symbols), reserve).run(model_.main, std::move(inputs));
}

}  // namespace aoe::runtime
