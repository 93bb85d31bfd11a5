#include "compiler/cpu/sizes.h"

#include <algorithm>

#include "graph/analysis/open_sizes.h"

namespace aoe::compiler::cpu {

using ir::Expr;

Expr axis_extent(const graph::Subgraph& subgraph, graph::ValueId id, std::size_t axis) {
  return ir::open_size(graph::extent_slot(subgraph, id, axis), subgraph.type(id).shape[axis]);
}

Expr axis_stride(const graph::Subgraph& subgraph, graph::ValueId id, std::size_t axis) {
  return ir::open_size(subgraph.open.slot(id, axis), subgraph.type(id).strides[axis]);
}

Expr loop_extent(const graph::ChainAxis& axis) {
  return ir::open_size(axis.extent_slot, axis.extent);
}

Expr loop_stride(const graph::ChainAxis& axis, graph::ValueId id) {
  const bool fixed = axis.slots.empty() || axis.strides[id] == 0;
  return fixed ? axis.strides[id] : ir::open_size(axis.slots[id], axis.strides[id]);
}

Expr loop_step(const graph::ChainAxis& axis, graph::ValueId id) {
  // If an iota is an output, its slot is for its stride, and it always counts in ones.
  const bool fixed = axis.slots.empty() || axis.steps[id] == 0 || axis.strides[id] != 0;
  return fixed ? axis.steps[id] : ir::open_size(axis.slots[id], axis.steps[id]);
}

Expr block_count(const Expr& extent, const Expr& size) { return (extent + (size - 1)) / size; }

Expr derived_volume(ir::Builder& code, std::span<const Expr> extents) {
  Expr volume = 1;
  for (const Expr& extent : extents) volume = volume * extent;
  return code.derived("volume", volume);
}

std::vector<Expr> open_unflatten(ir::Builder& code, const Expr& index,
                                 std::span<const Expr> extents, const std::string& name) {
  graph::Dims known;
  for (const Expr& extent : extents) {
    if (extent.constant()) known.push_back(extent->integer);
  }
  if (known.size() == extents.size()) return code.unflatten(index, known, name);
  const auto leading = static_cast<std::size_t>(
      std::ranges::find_if(extents, [](const Expr& one) { return !one.is(1); }) - extents.begin());
  std::vector<Expr> digits(extents.size());
  Expr rest = index;
  for (std::size_t axis = extents.size(); axis-- > leading;) {
    if (extents[axis].is(1)) continue;
    digits[axis] = code.let(name, axis == leading ? rest : rest % extents[axis]);
    if (axis != leading) rest = code.let("rest", rest / extents[axis]);
  }
  return digits;
}

void each_unflattened(ir::Builder& code, const std::string& name, const ir::Range& range,
                      std::span<const Expr> extents, const std::string& digit_name,
                      const std::function<void(const std::vector<Expr>&)>& body) {
  std::size_t last_open = 0;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (!extents[axis].constant()) last_open = axis;
  }
  const std::span outer = extents.first(last_open);
  const std::span inner = extents.subspan(last_open);
  const Expr end = range.begin + range.count;
  if (std::ranges::all_of(outer, [](const Expr& extent) { return extent.is(1); })) {
    code.loop(name, range.begin, end, 1,
              [&](const Expr& index) { body(open_unflatten(code, index, extents, digit_name)); });
    return;
  }
  const Expr length = derived_volume(code, inner);
  const Expr divisor = code.derived("divisor", ir::max(length, 1));
  const Expr laps = code.let("laps", block_count(end, divisor));
  code.loop("lap", range.begin / divisor, laps, 1, [&](const Expr& lap) {
    const std::vector<Expr> leading = open_unflatten(code, lap, outer, digit_name);
    const Expr start = code.let("start", lap * length);
    const Expr stop = code.let("stop", ir::min(end - start, length));
    code.loop(name, ir::max(range.begin - start, 0), stop, 1, [&](const Expr& index) {
      std::vector<Expr> digits = open_unflatten(code, index, inner, digit_name);
      digits.insert(digits.begin(), leading.begin(), leading.end());
      body(digits);
    });
  });
}

Expr task_count(ir::Builder& code, const Expr& work, const TaskRule& rule) {
  // Tasks of this many times the least work cost nothing extra, and let a late thread be helped.
  constexpr std::int64_t kLargeTask = 32;
  const auto [tuned, typical, least, threads] = rule;
  if (work.constant()) return tuned;
  const std::int64_t share = std::max<std::int64_t>(typical / tuned, 1);
  std::int64_t smallest = std::max<std::int64_t>(least, 1);
  if (tuned > 1) smallest = std::min(smallest, share);
  if (tuned < threads) smallest = std::max(smallest, typical / (tuned + 1) + 1);
  const Expr worthwhile = code.derived("worthwhile", ir::max(work / smallest, 1));
  const Expr balanced = ir::select(ir::less(worthwhile, threads), worthwhile,
                                   block_count(worthwhile, threads) * threads);
  const Expr large = work / (std::max(share, kLargeTask * least) * threads) * threads;
  return code.derived("tasks", ir::min(balanced, ir::max(large, std::max(tuned, threads))));
}

Split::Split(ir::Builder& code, const Expr& total, const Expr& wanted, std::int64_t grain)
    : total_(code.derived("items", total)), size_(total_), count_(1) {
  if (wanted.is(1) || total.is(1)) return;
  const Expr parts = code.derived("wanted", wanted);
  size_ =
      code.derived("part_size", ir::max(block_count(block_count(total_, grain), parts), 1) * grain);
  count_ = code.derived("part_count", block_count(total_, size_));
}

ir::Range Split::part(ir::Builder& code, const std::string& name, const Expr& index) const {
  if (size_.constant()) return code.block(name, index, size_->integer, total_);
  if (count_.is(1)) return {0, total_};
  const Expr begin = code.let(name + "_begin", index * size_);
  return {begin, code.let(name + "_count", ir::min(total_ - begin, size_))};
}

}  // namespace aoe::compiler::cpu
