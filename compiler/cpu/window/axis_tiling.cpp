#include "compiler/cpu/window/axis_tiling.h"

#include <algorithm>
#include <map>

namespace aoe::compiler::cpu::window {

using ir::Expr;
using ir::Range;

AxisTiling::AxisTiling(const WindowLayer& layer, std::size_t axis, std::int64_t windows,
                       std::int64_t max_taps)
    : axis_(axis == 2 ? layer.rows : layer.columns),
      backward_(layer.backward()),
      source_extent_(layer.source.extent(axis)),
      target_extent_(layer.target.extent(axis)),
      group_(std::clamp<std::int64_t>(max_taps, 1, axis_.taps)),
      size_(backward_ ? windows * axis_.stride : windows),
      step_(backward_ ? windows : windows * axis_.stride) {
  while (axis_.taps % group_ != 0) --group_;
  // A gradient's tile covers whole strides, so that the taps that reach each target are constants.
  // If that would take too many registers or too much code, each target finds its sources at run
  // time.
  constexpr std::int64_t kMaxPhases = 3;
  if (backward_ && axis_.stride > 1 && (axis_.stride > kMaxPhases || group_ < axis_.taps)) {
    group_ = size_ = 1;
    step_ = 0;
  }
}

std::vector<SourceRead> AxisTiling::reads() const {
  std::map<std::int64_t, std::vector<TapUse>, std::greater<>> uses;
  for (std::int64_t i = 0; i < size_; ++i) {
    for (std::int64_t tap = 0; tap < group_; ++tap) {
      const std::int64_t shift = tap * axis_.dilation - axis_.pad;
      if (backward_ && (i - shift) % axis_.stride != 0) continue;
      const std::int64_t offset = backward_ ? (i - shift) / axis_.stride : i * axis_.stride + shift;
      uses[offset].push_back({static_cast<std::size_t>(i), tap});
    }
  }
  std::vector<SourceRead> reads;
  for (auto& [offset, list] : uses) reads.push_back({offset, 1, std::move(list)});
  return reads;
}

std::pair<std::int64_t, std::int64_t> AxisTiling::span_of(const SourceRead& read) const {
  const std::int64_t shift = (axis_.taps - group_) * (backward_ ? -axis_.dilation : axis_.dilation);
  return std::minmax({read.offset->integer, read.offset->integer + shift});
}

std::pair<std::int64_t, std::int64_t> AxisTiling::sure_offsets() const {
  // With so many tiles for each that starts in the padding, the edges can take the slow code.
  constexpr std::int64_t kManyTiles = 24;
  const std::vector<SourceRead> all = reads();
  const std::int64_t first = span_of(all.back()).first;
  const std::int64_t last = span_of(all.front()).second;
  if (tiles() >= kManyTiles * ir::ceil_div(std::max<std::int64_t>(-first, 1), step_))
    return {first, last};
  const std::int64_t padding =
      backward_ ? ir::ceil_div(std::max<std::int64_t>(axis_.reach() - axis_.pad, 0), axis_.stride)
                : std::max(axis_.pad, axis_.last_pixel() + 1 - axis_.pixels);
  return {0, last - padding};
}

Expr AxisTiling::is_whole(const Expr& tile) const {
  if (!open() || step_ == 0) return 1;
  const auto [first, last] = sure_offsets();
  const Expr starts_inside = first >= 0 ? 1 : ir::less_equal(-first, tile * step_);
  return ir::both(ir::both(starts_inside, ir::less(tile * step_ + last, source_extent_)),
                  has_target(tile, false, size_ - 1));
}

void AxisTiling::each_group(ir::Builder& code, const ir::Builder::IndexedBody& body) const {
  const std::int64_t last = step_ == 0 ? 0 : axis_.taps - group_;
  code.loop("passed", 0, last + 1, group_,
            [&](const Expr& passed) { body(code.let("tap", last - passed)); });
}

void AxisTiling::each_source(ir::Builder& code, const Expr& tile, bool whole, const Expr& first_tap,
                             const std::function<void(const SourceRead&)>& body) const {
  if (step_ == 0) {
    const Expr first = code.let("first", first_source(tile));
    code.loop("window", first, code.let("end", end_source(tile)), 1, [&](const Expr& window) {
      const Expr distance = code.let("distance", tile - axis_.start(window));
      body({window, ir::equal(distance % axis_.dilation, 0), {{0, distance / axis_.dilation}}});
    });
    return;
  }
  const std::int64_t direction = backward_ ? -axis_.dilation : axis_.dilation;
  const Expr room = open() ? code.let("room", source_extent_ - tile * step_) : 0;
  const auto [sure_first, sure_last] = sure_offsets();
  for (SourceRead& visit : reads()) {
    // Most offsets are inside the tensor in every tile, and need no test.
    const auto [least, furthest] = span_of(visit);
    const std::int64_t most = furthest + (tiles() - 1) * step_;
    if (!open() && (most < 0 || least >= sources())) continue;
    visit.offset = first_tap * direction + visit.offset;
    const Expr position = tile * step_ + visit.offset;
    Expr after_start = least >= 0 ? 1 : ir::less_equal(0, position);
    Expr before_end = most < sources() ? 1 : ir::less(position, sources());
    if (open()) {
      if (whole && least >= sure_first) after_start = 1;
      before_end = whole && furthest <= sure_last ? 1 : ir::less(visit.offset, room);
    }
    visit.present = ir::both(after_start, before_end);
    body(visit);
  }
}

Expr AxisTiling::has_target(const Expr& tile, bool whole, std::int64_t i) const {
  if (open()) return whole || i == 0 ? 1 : ir::less(i, target_extent_ - tile * size_);
  if ((tiles() - 1) * size_ + i < targets()) return 1;
  return ir::less(tile, tiles() - 1);
}

Expr AxisTiling::first_source(const Expr& target) const {
  if (!backward_) return ir::max(axis_.start(target), 0);
  return ir::max(target + axis_.pad - axis_.reach() + axis_.stride - 1, 0) / axis_.stride;
}

Expr AxisTiling::end_source(const Expr& target) const {
  const Expr last =
      backward_ ? (target + axis_.pad) / axis_.stride : axis_.start(target) + axis_.reach();
  return ir::min(last + 1, source_extent_);
}

Range AxisTiling::targets_of(ir::Builder& code, const Range& tiles) const {
  const Expr begin = code.let("first_row", tiles.begin * size_);
  return {begin, code.let("rows", ir::min(tiles.count * size_, targets() - begin)),
          std::min(tiles.max_count * size_, targets())};
}

Range AxisTiling::sources_of(ir::Builder& code, const Range& tiles) const {
  const Expr begin = code.let("first_row", first_source(tiles.begin * size_));
  const Expr end = end_source((tiles.begin + tiles.count) * size_ - 1);
  const std::int64_t span = tiles.max_count * size_ - 1;
  const std::int64_t most =
      backward_ ? (span + axis_.reach()) / axis_.stride : span * axis_.stride + axis_.reach();
  return {begin, code.let("rows", ir::max(end - begin, 0)), std::min(most + 1, sources())};
}

}  // namespace aoe::compiler::cpu::window
