#include "compiler/cpu/copy.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <span>

namespace aoe::compiler::cpu {
namespace {

using ir::Expr;

/// Merges pairs of axes that are contiguous on both sides.
void merge_axes(std::vector<CopyAxis>& axes) {
  std::erase_if(axes, [](const CopyAxis& axis) { return axis.count.is(1); });
  for (std::size_t inner = 0; inner < axes.size(); ++inner) {
    const std::optional<std::int64_t> count = axes[inner].count.constant();
    if (!count) continue;
    const auto outer = std::ranges::find_if(axes, [&](const CopyAxis& axis) {
      return &axis != &axes[inner] && axis.from_stride.same(axes[inner].from_stride * *count) &&
             axis.to_stride.same(axes[inner].to_stride * *count);
    });
    if (outer == axes.end()) continue;
    axes[inner].count = outer->count * *count;
    axes.erase(outer);
    merge_axes(axes);
    return;
  }
}

/// Removes and returns the last axis that satisfies `fits`.
std::optional<CopyAxis> take(std::vector<CopyAxis>& axes,
                             const std::function<bool(const CopyAxis&)>& fits) {
  const auto found = std::find_if(axes.rbegin(), axes.rend(), fits);
  if (found == axes.rend()) return std::nullopt;
  CopyAxis axis = *found;
  axes.erase(std::next(found).base());
  return axis;
}

void nest(ir::Builder& code, const Expr& to, const Expr& from, std::span<const CopyAxis> axes,
          const std::function<void(const Expr&, const Expr&)>& body) {
  if (axes.empty()) {
    body(to, from);
    return;
  }
  code.loop("i", axes[0].count, [&](const Expr& i) {
    nest(code, to + i * axes[0].to_stride, from + i * axes[0].from_stride, axes.subspan(1), body);
  });
}

void copy_run(ir::Builder& code, const Expr& to, const Expr& from, const CopyAxis& run,
              std::optional<LaneTerms> lane_terms) {
  const auto move = [&](const Expr& first, const Expr& active) {
    const auto load = [&](std::int64_t offset) {
      return code.load(from + first * run.from_stride + offset, active, run.from_stride);
    };
    Expr value = load(0);
    if (lane_terms) {
      std::vector terms{value};
      while (std::ssize(terms) < lane_terms->micro_kernel->terms)
        terms.push_back(load(std::ssize(terms) * lane_terms->stride));
      value =
          ir::call(lane_terms->micro_kernel->pack.value(), code.vector_type(), std::move(terms));
    }
    code.store(to + first * run.to_stride, value, active, run.to_stride);
  };
  constexpr std::int64_t kUnrolledVectors = 6;
  const std::optional<std::int64_t> count = run.count.constant();
  // Unroll a widening copy. Its source is in the cache, so the loop's overhead would dominate.
  const std::int64_t pass = 4 * code.lanes();
  if (count && *count >= 2 * pass && ir::is_narrow(from.type())) {
    const std::int64_t whole = *count / pass * pass;
    const auto part = [&](const Expr& first, std::int64_t length) {
      copy_run(code, to + first * run.to_stride, from + first * run.from_stride,
               {length, run.from_stride, run.to_stride}, lane_terms);
    };
    code.loop("j", 0, whole, pass, [&](const Expr& first) { part(first, pass); });
    part(whole, *count - whole);
    return;
  }
  if (!count || *count > kUnrolledVectors * code.lanes()) {
    code.vector_loop("j", run.count, move);
    return;
  }
  for (std::int64_t first = 0; first < *count; first += code.lanes()) {
    move(first, std::min(code.lanes(), *count - first));
  }
}

}  // namespace

void emit_copy(ir::Builder& code, const Expr& to, const Expr& from, std::vector<CopyAxis> axes,
               std::optional<LaneTerms> lane_terms) {
  merge_axes(axes);
  std::optional<CopyAxis> written = take(axes, [](const auto& a) { return a.to_stride.is(1); });
  std::optional<CopyAxis> read;
  if (!lane_terms && (!written || (!written->from_stride.is(0) && !written->from_stride.is(1)))) {
    read = take(axes, [](const CopyAxis& axis) { return axis.from_stride.is(1); });
  }
  if (!written && !read) written = take(axes, [](const CopyAxis&) { return true; });
  const Expr target = code.let("to", to);
  const Expr source = code.let("from", from);
  nest(code, target, source, axes, [&](const Expr& at, const Expr& of) {
    if (written && read) {
      code.transpose(at, read->to_stride, of, written->from_stride, written->count, read->count);
    } else {
      copy_run(code, at, of, written.value_or(read.value_or(CopyAxis{1, 1, 1})), lane_terms);
    }
  });
}

void emit_fill(ir::Builder& code, const Expr& to, const Expr& count, double value) {
  const Expr target = code.let("to", to);
  code.vector_loop("j", code.let("count", count), [&](const Expr& first, const Expr& active) {
    code.store(target + first, ir::real(value), active);
  });
}

}  // namespace aoe::compiler::cpu
