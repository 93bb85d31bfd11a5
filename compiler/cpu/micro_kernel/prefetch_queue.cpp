#include "compiler/cpu/micro_kernel/prefetch_queue.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

namespace aoe::compiler::cpu {
namespace {

using ir::Expr;

/// The read position in the queue is a fixed-point number.
constexpr std::int64_t kFractionBits = 16;

void nest(ir::Builder& code, const Expr& corner, std::span<const BoxAxis> axes,
          const ir::Builder::IndexedBody& body) {
  if (axes.empty()) {
    body(corner);
    return;
  }
  code.loop("i", axes.back().count, [&](const Expr& i) {
    const Expr stride = axes.back().open_stride.value_or(axes.back().stride);
    nest(code, corner + i * stride, axes.first(axes.size() - 1), body);
  });
}

}  // namespace

BoxAxis box_axis(const Expr& count, std::int64_t max_count, const Expr& stride) {
  if (stride.constant()) return {count, max_count, stride->integer};
  // This stride makes it an outer loop, which is never merged into a run.
  return {count, max_count, std::numeric_limits<std::int64_t>::max(), stride};
}

PrefetchQueue::PrefetchQueue(ir::Builder& code, std::int64_t max_bytes, bool checked)
    : code_(&code), max_lines_(max_bytes / 4 / kLineFloats), checked_(checked) {
  if (max_lines_ == 0) return;
  list_ = code.let(
      "queue", ir::cast(ir::kInt64.pointer(), code.local("queue_storage", 2 * (max_lines_ + 1))));
  length_ = code.var("queue_length", 0);
}

void PrefetchQueue::add(const Expr& corner, std::vector<BoxAxis> axes, std::int64_t times) {
  const std::int64_t line = kLineFloats * (ir::is_half(corner.type()) ? 2 : 1);
  Expr first = corner;
  for (BoxAxis& axis : axes) {
    if (axis.stride >= 0) continue;
    first = first + (axis.count - 1) * axis.stride;
    axis.stride = -axis.stride;
  }
  // Merge the axes whose gaps are shorter than a cache line into one contiguous run.
  std::erase_if(axes, [](const BoxAxis& axis) { return axis.max_count == 1; });
  std::ranges::sort(axes, {}, &BoxAxis::stride);
  BoxAxis run{1, 1};
  while (!axes.empty() && axes.front().stride < run.max_count + line) {
    run.count = run.count + (axes.front().count - 1) * axes.front().stride;
    run.max_count += (axes.front().max_count - 1) * axes.front().stride;
    axes.erase(axes.begin());
  }
  // Assume that a run of whole lines is aligned. Any other run probably touches one more line.
  const std::int64_t slack = run.max_count % line == 0 ? 0 : line / 2;
  std::int64_t lines = times * ir::ceil_div(run.max_count + slack, line);
  for (const BoxAxis& axis : axes) lines *= axis.max_count;
  if (lines_ + lines > max_lines_) return;
  lines_ += lines;

  const Expr end = code_->let("run", run.count + slack);
  nest(*code_, code_->let("wanted", first), axes, [&](const Expr& start) {
    code_->loop("j", 0, end, line, [&](const Expr& j) {
      code_->assign(ir::element(list_, length_), ir::cast(ir::kIndex, start + j));
      code_->assign(length_, checked_ ? ir::min(length_ + 1, max_lines_) : length_ + 1);
    });
  });
}

void PrefetchQueue::close(const Expr& steps, std::int64_t max_steps) {
  if (lines_ == 0) return;
  lines_per_step_ = static_cast<double>(lines_) / static_cast<double>(max_steps);
  // Write an entry after the last, because even an empty queue has its first entry read.
  code_->assign(ir::element(list_, length_), ir::cast(ir::kIndex, list_));
  rate_ = code_->let("queue_rate", length_ * (std::int64_t{1} << kFractionBits) / steps);
  position_ = code_->var("queue_position", 0);
}

void PrefetchQueue::advance(std::int64_t steps) const {
  if (lines_ == 0) return;
  // Memory cannot deliver more than a line a step. The hardware fetches some of the skipped lines.
  const auto wanted =
      static_cast<std::int64_t>(std::ceil(lines_per_step_ * static_cast<double>(steps)));
  const std::int64_t fetches = std::min(wanted, steps);
  for (std::int64_t i = 0; i < fetches; ++i) {
    const Expr entry = ir::call(ir::Op::ShiftRight, ir::kIndex, {position_, kFractionBits});
    code_->prefetch(ir::cast(ir::kFloat32.pointer(), ir::element(list_, entry)));
    code_->assign(position_, position_ + rate_ * steps / fetches);
  }
}

}  // namespace aoe::compiler::cpu
