#include "frontend/onnx/constant_folder.h"

#include <algorithm>
#include <cstring>

#include "graph/reference/constant_folding.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

/// Limits the elements folded in a whole model, and so the time and memory that folding takes. Tiny
/// nodes, such as shape arithmetic, are not counted.
constexpr std::int64_t kFoldingBudget = std::int64_t{1} << 26;
constexpr std::int64_t kMaxUncountedElements = 64;

bool is_contiguous(const graph::View& view) {
  return view.strides == graph::row_major(view.shape).strides;
}

std::shared_ptr<const char> shared(std::vector<std::byte> bytes) {
  const auto owner = std::make_shared<std::vector<std::byte>>(std::move(bytes));
  return {owner, reinterpret_cast<const char*>(owner->data())};
}

/// Applies a view to data. It does not touch the elements outside the view, however many they are.
std::shared_ptr<const char> view_data(const graph::View& view, std::int64_t width,
                                      const std::shared_ptr<const char>& data) {
  if (is_contiguous(view)) return {data, data.get() + view.offset * width};
  const std::int64_t count = graph::contiguous(view.shape).elements();
  std::vector<std::byte> bytes(count * width);
  for (std::int64_t i = 0; i < count; ++i) {
    std::int64_t from = view.offset;
    std::int64_t rest = i;
    for (std::size_t axis = view.shape.size(); axis-- > 0; rest /= view.shape[axis]) {
      from += rest % view.shape[axis] * view.strides[axis];
    }
    std::memcpy(&bytes[i * width], data.get() + from * width, width);
  }
  return shared(std::move(bytes));
}

bool counts_or_repeats(const graph::Graph& graph, const graph::Node& node) {
  const bool moves = node.op == graph::Opcode::Copy || node.op == graph::Opcode::View;
  return node.op == graph::Opcode::Iota ||
         (moves && graph.type(node.outputs[0]).elements() > graph.type(node.inputs[0]).elements());
}

}  // namespace

void ConstantFolder::set(ValueId input, std::shared_ptr<const char> data, bool float64) {
  entry(input) = {
      .known = true, .depends_on_input = false, .float64 = float64, .data = std::move(data)};
}

void ConstantFolder::set_float64_mode(bool on) {
  scan_new_nodes();
  float64_mode_ = on;
}

void ConstantFolder::set_unstored(ValueId id) { entry(id).unstored = true; }

const graph::Node* ConstantFolder::producer(ValueId id) {
  const std::ptrdiff_t index = entry(id).producer;
  return index < 0 ? nullptr : &graph_.nodes[index];
}

ConstantFolder::Entry& ConstantFolder::entry(ValueId id) {
  scan_new_nodes();
  return entries_[id];
}

std::shared_ptr<const char> ConstantFolder::data(ValueId id) {
  std::vector<ValueId> pending{id};
  while (!pending.empty()) {
    const ValueId next = pending.back();
    const graph::Node* node = producer(next);
    if (entries_[next].data) {
      pending.pop_back();
      continue;
    }
    const std::size_t waiting = pending.size();
    for (const ValueId operand : node->inputs) {
      if (!entries_[operand].data) pending.push_back(operand);
    }
    if (pending.size() == waiting) entries_[next].data = compute(*node, next);
  }
  return entries_[id].data;
}

void ConstantFolder::scan_new_nodes() {
  static const std::shared_ptr<const char> nothing = shared(std::vector<std::byte>(1));
  while (entries_.size() < graph_.values.size()) {
    const bool empty = graph_.type(entries_.size()).elements() == 0;
    entries_.push_back({.known = empty, .data = empty ? nothing : nullptr});
  }
  for (; nodes_seen_ < graph_.nodes.size(); ++nodes_seen_) {
    const graph::Node& node = graph_.nodes[nodes_seen_];
    const auto any_operand = [&](bool Entry::* mark) {
      return std::ranges::any_of(node.inputs, [&](ValueId id) { return entries_[id].*mark; });
    };
    const bool moves =
        graph::kind_of(node) == graph::OpKind::Alias || node.op == graph::Opcode::Take;
    const bool float64 = moves ? any_operand(&Entry::float64) : float64_mode_;
    for (const ValueId id : node.outputs) {
      Entry& result = entries_[id];
      result.producer = static_cast<std::ptrdiff_t>(nodes_seen_);
      result.depends_on_input = any_operand(&Entry::depends_on_input);
      result.float64 = float64 && graph_.type(id).dtype == graph::DType::Float32;
      // No kernel could compute a float64 value.
      result.unstored =
          (any_operand(&Entry::unstored) || (open_sizes_ && counts_or_repeats(graph_, node))) &&
          !result.float64;
      result.known = result.known || can_fold(node);
    }
  }
}

bool ConstantFolder::is_small(ValueId id) const {
  const bool kernel_float = graph::is_float(graph_.type(id).dtype) && !entries_[id].float64;
  return graph_.type(id).elements() <= (kernel_float ? kMaxFoldedFloats : kMaxFoldedIntegers);
}

bool ConstantFolder::can_fold(const graph::Node& node) {
  const graph::OpKind kind = graph::kind_of(node);
  const ValueId result = node.outputs[0];
  const bool product = node.op == graph::Opcode::Matmul && entries_[result].float64;
  if (!std::ranges::all_of(node.inputs, [&](ValueId id) { return entries_[id].known; })) {
    return false;
  }
  if (folds_everything_) return true;
  if (graph::is_heavy(node) && kind != graph::OpKind::Indexing && !product) return false;
  const bool view = node.op == graph::Opcode::View;
  if (view && is_contiguous(graph::view_of(graph_, node))) return true;
  // A cast from or to float64 has no kernel to fall back on.
  if (node.op == graph::Opcode::Copy &&
      graph_.type(node.inputs[0]).shape == graph_.type(result).shape &&
      entries_[node.inputs[0]].float64 != entries_[result].float64) {
    return true;
  }
  std::vector<ValueId> touched = view ? std::vector<ValueId>{} : node.inputs;
  touched.push_back(result);
  std::int64_t work = 0;
  for (const ValueId id : touched) {
    if (!is_small(id)) return false;
    work = std::max(work, graph_.type(id).elements());
  }
  if (product) work = graph_.type(result).elements() * graph_.type(node.inputs[0]).shape.back();
  if (work <= kMaxUncountedElements) return true;
  budget_used_ += work;
  return budget_used_ <= kFoldingBudget;
}

std::shared_ptr<const char> ConstantFolder::compute(const graph::Node& node, ValueId result) const {
  const graph::DType dtype = graph_.type(result).dtype;
  const bool float64 = entries_[result].float64;
  if (node.op == graph::Opcode::View) {
    return view_data(graph::view_of(graph_, node), float64 ? 8 : graph::element_bytes(dtype),
                     entries_[node.inputs[0]].data);
  }
  std::vector<graph::ConstantData> operands;
  std::vector<double> literals(node.inputs.size());
  for (const ValueId id : node.inputs) {
    const Entry& operand = entries_[id];
    // Pass a literal as a double: it may be an integer that float32 cannot represent.
    if (!graph::is_float(dtype) && operand.producer >= 0 &&
        graph_.nodes[operand.producer].op == graph::Opcode::Constant) {
      const double& literal = literals[operands.size()] =
          graph_.nodes[operand.producer].real("value");
      operands.push_back({reinterpret_cast<const char*>(&literal), true});
    } else {
      operands.push_back({operand.data.get(), operand.float64});
    }
  }
  const std::size_t output = std::ranges::find(node.outputs, result) - node.outputs.begin();
  return shared(graph::fold_node(graph_, node, operands, float64, output));
}

}  // namespace aoe::onnx
