// The gradient of max pooling, which adds each window's gradient to the pixel that its index names.
// As in PyTorch, an index may point anywhere in its plane, so a task owns whole planes. In a
// volume, a row here stands for a whole slice along the depth.
#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/cpu/copy.h"
#include "compiler/cpu/family.h"
#include "compiler/cpu/sizes.h"
#include "compiler/cpu/window/layer.h"
#include "graph/analysis/open_sizes.h"

namespace aoe::compiler::cpu {
namespace window {
namespace {

using ir::Expr;
using ir::Range;
using search::Tiling;

// The knobs.
constexpr std::size_t kBlock = 0;
constexpr std::size_t kClearAhead = 1;
constexpr std::size_t kPrefetch = 2;

/// Writes the gradient in some channels of one image.
class Scatter {
 public:
  Scatter(ir::Builder& code, const WindowLayer& layer, Expr zero, Expr image, Range channels)
      : code_(code),
        layer_(layer),
        zero_(std::move(zero)),
        image_(std::move(image)),
        channels_(std::move(channels)),
        own_(code.let("dx", at(layer.target, 0))),
        target_(own_),
        strides_(layer.target.strides()) {
    if (!ir::is_narrow(own_.type())) return;
    // A 16-bit result is summed in float32 scratch.
    Expr floats = channels_.max_count;
    strides_[1] = 1;
    for (std::size_t axis = strides_.size(); axis-- > 2;)
      strides_[axis] = std::exchange(floats, code.derived("floats", floats * extent(axis)));
    target_ = code.local("sums", floats);
  }

  void finish() const {
    if (target_.same(own_)) return;
    emit_copy(code_, own_, target_, copy_axes(extent(2), strides_, layer_.target.strides()));
  }

  void clear_then_add() const {
    clear(0, extent(2));
    code_.loop("h", layer_.source.extent(2),
               [&](const Expr& h) { add_row(h, extent(2), false, [&] { code_.fault(); }); });
  }

  /// Zeroes each row just before the first window that covers it, so that the row is still in the
  /// cache. If an index points beyond the zeroed rows, which a real pooling never produces, it
  /// starts again with `clear_then_add`.
  void clear_while_adding(bool prefetch) const {
    const WindowAxis& rows = layer_.rows;
    const Expr cleared = code_.var("cleared", 0);
    const Expr out_of_order = code_.var("strayed", 0);
    code_.loop("h", layer_.source.extent(2), [&](const Expr& h) {
      const Expr end = code_.let("end", ir::min(rows.start(h) + rows.reach() + 1, extent(2)));
      clear(cleared, end);
      code_.assign(cleared, end);
      add_row(h, end, prefetch, [&] { code_.assign(out_of_order, 1); });
    });
    clear(cleared, extent(2));
    code_.when(out_of_order, [&] { clear_then_add(); });
  }

 private:
  [[nodiscard]] Expr extent(std::size_t axis) const { return layer_.target.extent(axis); }
  [[nodiscard]] bool volume() const { return strides_.size() == 5; }

  [[nodiscard]] Expr at(const Buffer& buffer, const Expr& row) const {
    return code_.argument(buffer.id) +
           offset_of(std::array{image_, channels_.begin, row}, buffer.strides());
  }

  [[nodiscard]] std::vector<CopyAxis> copy_axes(const Expr& rows, const std::vector<Expr>& from,
                                                const std::vector<Expr>& to) const {
    std::vector<CopyAxis> axes{{rows, from[2], to[2]}};
    for (std::size_t axis = 3; axis < to.size(); ++axis)
      axes.push_back({extent(axis), from[axis], to[axis]});
    axes.push_back({channels_.count, from[1], to[1]});
    return axes;
  }

  void clear(const Expr& first, const Expr& end) const {
    emit_copy(
        code_, target_ + first * strides_[2], zero_,
        copy_axes(code_.let("rows", end - first), std::vector<Expr>(strides_.size()), strides_));
  }

  /// The offset of the pixel whose row-major position among the axes up to `axis` is `index`.
  [[nodiscard]] Expr pixel(const Expr& index, std::size_t axis) const {
    bool dense = true;
    Expr reach = strides_[axis];
    for (std::size_t outer = axis; outer-- > 2;) {
      reach = reach * extent(outer + 1);
      dense = dense && (extent(outer).is(1) || strides_[outer].same(reach));
    }
    if (layer_.open)
      dense = dense || (graph::pixel_dense(layer_.target.type) && !extent(axis).is(1));
    if (dense) return index * strides_[axis];
    return pixel(index / extent(axis), axis - 1) + index % extent(axis) * strides_[axis];
  }

  /// Prefetches the part of the next rows that corresponds to `count` windows or channels.
  void fetch(const Expr& h, const Expr& w, const Expr& c, std::int64_t count) const {
    const auto ahead = [&](const Buffer& buffer, const Expr& row, const Expr& column,
                           std::int64_t elements) {
      const Expr first = at(buffer, row) + column * buffer.stride(3) + c * buffer.stride(1);
      const std::int64_t line = kLineFloats * kFloatBytes / graph::element_bytes(buffer.type.dtype);
      for (std::int64_t i = 0; i < elements; i += line) code_.prefetch(first + i);
    };
    constexpr std::int64_t kMaxStride = 3;
    const WindowAxis& rows = layer_.rows;
    const std::int64_t stride = std::min(layer_.columns.stride, kMaxStride);
    const bool planar = channels_.max_count == 1;
    const Expr next = h + (planar ? 4 : 1);
    ahead(layer_.source, next, w, count);
    ahead(*layer_.indices, next, w, count);
    for (std::int64_t i = 0; i < std::min(rows.stride, kMaxStride); ++i) {
      for (std::int64_t j = 0; j < (planar ? 1 : stride); ++j) {
        ahead(layer_.target, rows.start(next) + rows.reach() - i, w * layer_.columns.stride + j,
              planar ? count * stride : count);
      }
    }
  }

  void add_row(const Expr& h, const Expr& cleared_rows, bool prefetch,
               const ir::Builder::Body& outside) const {
    if (!volume()) return add_line(h, 0, cleared_rows * extent(3), prefetch, outside);
    code_.loop("line", layer_.source.extent(3), [&](const Expr& line) {
      add_line(h, line, cleared_rows * extent(3) * extent(4), false, outside);
    });
  }

  void add_line(const Expr& h, const Expr& line, const Expr& cleared_pixels, bool prefetch,
                const ir::Builder::Body& outside) const {
    const std::size_t last = strides_.size() - 1;
    const Buffer& of_indices = layer_.indices.value();
    const Expr gradients = code_.let("dy", at(layer_.source, h) + line * layer_.source.stride(3));
    const Expr indices = code_.let("indices", at(of_indices, h) + line * of_indices.stride(3));
    const Expr limit = code_.let("limit", cleared_pixels);
    const auto add = [&](const Expr& w, const Expr& c) {
      const auto read = [&](const Expr& row, const Buffer& buffer) {
        return ir::element(row, w * buffer.stride(last) + c * buffer.stride(1));
      };
      const Expr index = code_.let("index", read(indices, of_indices));
      const Expr sum = ir::element(target_, pixel(index, last) + c * strides_[1]);
      code_.when(
          ir::inside(index, limit),
          [&] { code_.assign(sum, sum + read(gradients, layer_.source)); }, outside);
    };
    // Splits the innermost loop, so that it prefetches once for each cache line.
    const auto in_lines = [&](const Expr& count, const ir::Builder::IndexedBody& pause,
                              const ir::Builder::IndexedBody& body) {
      if (!prefetch) return code_.loop("i", count, body);
      code_.loop("line", 0, count, kLineFloats, [&](const Expr& first) {
        pause(first);
        code_.loop("i", first, code_.let("end", ir::min(first + kLineFloats, count)), 1, body);
      });
    };
    if (channels_.max_count == 1) {
      in_lines(
          layer_.source.extent(last), [&](const Expr& w) { fetch(h, w, 0, kLineFloats); },
          [&](const Expr& w) { add(w, 0); });
      return;
    }
    code_.loop("w", layer_.source.extent(last), [&](const Expr& w) {
      in_lines(
          channels_.count, [&](const Expr& c) { fetch(h, w, c, kLineFloats); },
          [&](const Expr& c) { add(w, c); });
    });
  }

  ir::Builder& code_;
  const WindowLayer& layer_;
  Expr zero_;  ///< Points to a zero.
  Expr image_;
  Range channels_;
  Expr own_;
  Expr target_;  ///< Where the sums are accumulated, with `strides_`.
  std::vector<Expr> strides_;
};

class UnpoolingFamily final : public CpuFamily {
 public:
  UnpoolingFamily(WindowLayer layer, Target target)
      : layer_(std::move(layer)),
        target_(std::move(target)),
        interleaved_(layer_.target.type.strides[1] == 1) {}

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    // Blocks are whole cache lines, so that no two tasks write the same line.
    std::vector<std::int64_t> blocks = geometric_values(1, ir::ceil_div(layer_.channels(), unit()));
    for (std::int64_t& block : blocks) block *= unit();
    return {{"channel_block", blocks},
            {"clear", {0, 1}, {"planes", "rows"}},
            {"prefetch", {0, 1}, {"no", "yes"}}};
  }

  [[nodiscard]] std::vector<Tiling> starts() const override {
    const std::int64_t wanted = layer_.worthwhile_tasks(target_.threads * (interleaved_ ? 1 : 8));
    const std::int64_t block =
        ir::ceil_div(layer_.channels(), ir::ceil_div(wanted, layer_.images()));
    const std::int64_t large = cleared_bytes(block) > target_.chip.l1_bytes / 2 ? 1 : 0;
    return {{block, large, large}, {block, 1 - large, 1 - large}};
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    if (tiling[kClearAhead] == 0 || layer_.target.type.rank() == 5) tiling[kPrefetch] = 0;
    return tiling;
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const std::int64_t tasks = layer_.images() * blocks(tiling);
    const std::int64_t rows = tiling[kClearAhead] != 0 ? layer_.rows.pixels : 1;
    return {load_balance(tasks, target_.threads), std::log(static_cast<double>(tasks)),
            std::log1p(static_cast<double>(cleared_bytes(tiling[kBlock])) /
                       static_cast<double>(rows * target_.chip.l1_bytes))};
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    const std::vector<Expr> grid{layer_.source.extent(0), blocks(tiling)};
    code.stage("unpool", grid[0] * grid[1], [&](const Expr& task) {
      const std::vector<Expr> at = open_unflatten(code, task, grid, "n");
      const Range block = code.block("channels", at[1], tiling[kBlock], layer_.channels());
      const Expr zero = code.local("zero", 1);
      code.assign(ir::element(zero), ir::real(0));
      const auto write = [&](const Range& channels) {
        const Scatter scatter{code, layer_, zero, at[0], channels};
        if (tiling[kClearAhead] != 0) {
          scatter.clear_while_adding(tiling[kPrefetch] != 0);
        } else {
          scatter.clear_then_add();
        }
        scatter.finish();
      };
      if (interleaved_) {
        write(block);
      } else {
        code.loop("c", block.count, [&](const Expr& c) { write({block.begin + c, 1, 1}); });
      }
    });
  }

 private:
  [[nodiscard]] std::int64_t unit() const {
    const std::int64_t bytes = graph::element_bytes(layer_.target.type.dtype);
    return interleaved_ ? kLineFloats * kFloatBytes / bytes : 1;
  }
  [[nodiscard]] std::int64_t blocks(const Tiling& tiling) const {
    return ir::ceil_div(layer_.channels(), tiling[kBlock]);
  }
  /// The size of the planes that are written together.
  [[nodiscard]] std::int64_t cleared_bytes(std::int64_t block) const {
    const std::int64_t planes = interleaved_ ? std::min(block, layer_.channels()) : 1;
    return planes * product_of(std::span(layer_.target.type.shape).subspan(2)) * kFloatBytes;
  }

  WindowLayer layer_;
  Target target_;
  bool interleaved_;
};

}  // namespace

}  // namespace window

FamilyPointer make_unpooling(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_unique<window::UnpoolingFamily>(window::analyse(subgraph), target);
}

}  // namespace aoe::compiler::cpu
