#include "converter/regions/loops.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "frontend/decompositions/axes.h"

namespace aoe::regions {
namespace {

using frontend::require;

/// Builds the body of a loop that runs `trips` times.
class LoopWriter {
 public:
  LoopWriter(const NodeWriter& outer, std::string trips)
      : out{outer.values, outer.name,
            [this](NodeDef node) { body_->nodes.push_back(std::move(node)); }},
        outer_(outer),
        loop_{{"", "Loop", ""}, outer.name, {std::move(trips), ""}} {
    body_->inputs = {{outer.values.add("iteration")}, {outer.values.add("condition")}};
    body_->outputs = {body_->inputs[1]};
  }
  LoopWriter(const LoopWriter&) = delete;
  LoopWriter& operator=(const LoopWriter&) = delete;

  /// The number of the iteration, or with `backwards` of those that follow it.
  [[nodiscard]] std::string time(bool backwards) const {
    if (!backwards) return body_->inputs[0].name;
    return out.add("Sub", {outer_.add("Sub", {loop_.inputs[0], outer_.number(1)}), time(false)});
  }

  void carry(std::string initial, std::string parameter) {
    loop_.inputs.push_back(std::move(initial));
    body_->inputs.push_back({std::move(parameter)});
  }

  /// Adds the next value of what is carried, in order, and then the scan outputs. Returns the name
  /// that it has after the loop.
  std::string give(std::string result, const std::string& name = "") {
    body_->outputs.push_back({std::move(result)});
    return loop_.outputs.emplace_back(name.empty() ? out.values.add(out.name + "/Loop") : name);
  }

  void finish() {
    loop_.attributes["body"].value = body_;
    outer_.take(std::move(loop_));
  }

  NodeWriter out;

 private:
  const NodeWriter& outer_;
  NodeDef loop_;
  std::shared_ptr<onnx::GraphDef> body_ = std::make_shared<onnx::GraphDef>();
};

std::string size_of_axis(const NodeWriter& out, const std::string& x, std::int64_t axis) {
  return out.add("Gather", {out.add("Shape", {x}), out.number(axis)});
}

std::string reversed_rows(const NodeWriter& out, const std::string& x) {
  return out.add("Slice", {x, out.list({-1}), out.list({-std::numeric_limits<std::int64_t>::max()}),
                           out.list({0}), out.list({-1})});
}

std::string permuted(const NodeWriter& out, const std::string& x, Dims order) {
  return out.add("Transpose", {x}, {{"perm", {std::move(order)}}});
}

class RecurrentWriter {
 public:
  RecurrentWriter(const NodeDef& node, const NodeWriter& out)
      : node_(node),
        out_(out),
        direction_(attribute_or<std::string>(node, "direction", "forward")),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        states_(op_of(node).ends_with("LSTM") ? 2 : 1),
        batch_first_(integer_or(node, "layout", 0) != 0) {
    require(!input(0).empty() && !input(2).empty(), "it needs an input and weights");
  }

  void write() {
    LoopWriter loop(out_, size_of_axis(out_, input(0), batch_first_ ? 1 : 0));
    std::vector<Names> steps;
    for (std::int64_t d = 0; d < directions_; ++d) steps.push_back(write_step(loop, d));
    std::vector<Names> finals(states_);
    for (const Names& step : steps) {
      for (std::size_t s = 0; s < states_; ++s) finals[s].push_back(loop.give(step[1 + s]));
    }
    Names sequences;
    for (const Names& step : steps) sequences.push_back(loop.give(step[0]));
    loop.finish();
    if (direction_ != "forward") sequences.back() = reversed_rows(out_, sequences.back());
    write_output(0, sequences, 1, {2, 0, 1, 3});
    for (std::size_t s = 0; s < states_; ++s) write_output(1 + s, finals[s], 0, {1, 0, 2});
  }

 private:
  [[nodiscard]] std::string input(std::size_t index) const {
    return index < node_.inputs.size() ? node_.inputs[index] : "";
  }

  /// The node, for its rule to compute one part of one direction.
  [[nodiscard]] NodeDef part(const char* name, std::int64_t direction, std::size_t outputs) const {
    NodeDef one = node_;
    one.attributes["aoe_part"].value = name;
    one.attributes["aoe_direction"].value = direction;
    one.inputs.resize(std::max<std::size_t>(one.inputs.size(), 5 + states_));
    std::fill_n(one.inputs.begin() + 4, 1 + states_, "");
    one.outputs.resize(outputs);
    for (std::string& output : one.outputs) output = out_.values.add(out_.name + '/' + name);
    return one;
  }

  [[nodiscard]] std::string initial_state(std::size_t state, std::int64_t direction) const {
    if (const std::string given = input(5 + state); !given.empty()) {
      return out_.add("Gather", {given, out_.number(direction)},
                      {{"axis", {std::int64_t{batch_first_}}}});
    }
    const auto size = [&](const std::string& x, std::int64_t axis) {
      return out_.add("Unsqueeze", {size_of_axis(out_, x, axis), out_.list({0})});
    };
    const bool quantized = !std::get<0>(node_.op).empty();
    const std::string shape = out_.add(
        "Concat", {size(input(0), batch_first_ ? 0 : 1), size(input(2), quantized ? 1 : 2)},
        {{"axis", {std::int64_t{0}}}});
    return out_.add("Expand", {out_.add("CastLike", {out_.number(0), input(0)}), shape});
  }

  /// Returns the step's output, and its new states.
  Names write_step(LoopWriter& loop, std::int64_t direction) const {
    // The inputs of all steps are multiplied at once.
    const NodeDef projection = part("inputs", direction, 1);
    out_.take(projection);
    NodeDef step = part("step", direction, 1 + states_);
    const std::string time = loop.time(direction_ == "reverse" || direction == 1);
    step.inputs[0] = loop.out.add("Gather", {projection.outputs[0], time});
    if (!input(4).empty())
      step.inputs[4] = loop.out.add("Sub", {input(4), loop.out.add("CastLike", {time, input(4)})});
    for (std::size_t s = 0; s < states_; ++s)
      loop.carry(initial_state(s, direction), step.inputs[5 + s] = out_.values.add("state"));
    loop.out.take(step);
    return step.outputs;
  }

  /// Stacks the directions along `axis`.
  void write_output(std::size_t index, Names parts, std::int64_t axis, Dims batch_first) const {
    if (index >= node_.outputs.size() || node_.outputs[index].empty()) return;
    for (std::string& one : parts) one = out_.add("Unsqueeze", {one, out_.list({axis})});
    std::string all = out_.add("Concat", std::move(parts), {{"axis", {axis}}});
    if (batch_first_) all = permuted(out_, all, std::move(batch_first));
    out_.add("Identity", {all}, {}, node_.outputs[index]);
  }

  const NodeDef& node_;
  const NodeWriter& out_;
  std::string direction_;
  std::int64_t directions_;
  std::size_t states_;
  bool batch_first_;
};

}  // namespace

bool is_recurrent(const NodeDef& node) {
  const std::string op = op_of(node);
  return (op == "LSTM" || op == "GRU" || op == "RNN" ||
          op == "com.microsoft.DynamicQuantizeLSTM") &&
         !node.attributes.contains("aoe_part");
}

void write_recurrent(const NodeDef& node, const NodeWriter& out) {
  RecurrentWriter(node, out).write();
}

void write_scan(const NodeDef& node, const NodeWriter& out) {
  require(node.opset >= 9, "Scan is supported from opset 9 on");
  const onnx::GraphDef& body = body_of(node, "body");
  const std::int64_t scanned = integer_or(node, "num_scan_inputs", 0);
  const std::int64_t states = std::ssize(node.inputs) - scanned;
  require(scanned > 0 && states >= 0 && body.inputs.size() == node.inputs.size() &&
              body.outputs.size() == node.outputs.size() && std::ssize(node.outputs) >= states &&
              std::ranges::count(node.inputs, "") == 0,
          "its inputs and outputs are not its body's");
  const auto entry = [&](const char* name, std::int64_t index) {
    const Dims all = attribute_or(node, name, Dims{});
    return index - states < std::ssize(all) ? all[index - states] : 0;
  };
  LoopWriter loop(out, size_of_axis(out, node.inputs[states], entry("scan_input_axes", states)));
  for (std::int64_t i = 0; i < states; ++i) loop.carry(node.inputs[i], body.inputs[i].name);
  for (std::int64_t i = states; i < std::ssize(node.inputs); ++i) {
    loop.out.add("Gather", {node.inputs[i], loop.time(entry("scan_input_directions", i) != 0)},
                 {{"axis", {entry("scan_input_axes", i)}}}, body.inputs[i].name);
  }
  for (const NodeDef& inner : body.nodes) loop.out.take(inner);
  Names results;
  for (std::int64_t i = 0; i < std::ssize(node.outputs); ++i)
    results.push_back(loop.give(body.outputs[i].name, i < states ? node.outputs[i] : ""));
  loop.finish();
  for (std::int64_t i = states; i < std::ssize(node.outputs); ++i) {
    std::string y = results[i];
    if (entry("scan_output_directions", i) != 0) y = reversed_rows(out, y);
    if (const std::int64_t axis = entry("scan_output_axes", i); axis != 0) {
      const std::optional<Extents>& shape = out.values[y].shape;
      require(shape.has_value(), "the rank of an output with a scan axis must be fixed");
      Dims order = graph::all_axes(shape.value_or(Extents{}).size());
      std::rotate(order.begin(), order.begin() + 1,
                  order.begin() + 1 + frontend::wrap_axis(axis, order.size()));
      y = permuted(out, y, std::move(order));
    }
    if (!node.outputs[i].empty()) out.add("Identity", {y}, {}, node.outputs[i]);
  }
}

}  // namespace aoe::regions
