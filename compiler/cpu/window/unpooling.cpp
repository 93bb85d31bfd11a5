// An index may point anywhere in its plane, as in PyTorch, so a task owns whole planes.
#include "compiler/cpu/window/unpooling.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/cpu/copy.h"

namespace aoe::kernels::window {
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
  Scatter(ir::Builder& code, const Problem& problem, Expr zero, Expr image, Range channels)
      : code_(code),
        problem_(problem),
        zero_(std::move(zero)),
        image_(std::move(image)),
        channels_(std::move(channels)),
        own_(code.let("dx", at(problem.target, 0))),
        target_(own_),
        strides_(problem.target.type.strides) {
    if (!ir::is_narrow(own_.type())) return;
    // The sums for 16-bit planes are made in float32.
    const std::int64_t row = problem.columns.pixels * channels_.most;
    target_ = code.local("sums", problem.rows.pixels * row);
    strides_ = {0, 1, row, channels_.most};
  }

  void finish() const {
    if (target_.same(own_)) return;
    const graph::Dims& to = problem_.target.type.strides;
    emit_copy(code_, own_, target_,
              {{problem_.rows.pixels, strides_[2], to[2]},
               {problem_.columns.pixels, strides_[3], to[3]},
               {channels_.count, strides_[1], to[1]}});
  }

  void after_clearing() const {
    clear(0, problem_.rows.pixels);
    code_.loop("h", problem_.rows.windows, [&](const Expr& h) {
      add_row(h, problem_.rows.pixels, false, [&] { code_.fault(); });
    });
  }

  /// Clears each row just before the first window that covers it, so that it is still in the cache.
  /// An index beyond those rows, which no pooling gives, starts the work again.
  void while_clearing(bool prefetch) const {
    const Axis& rows = problem_.rows;
    const Expr cleared = code_.var("cleared", 0);
    const Expr strayed = code_.var("strayed", 0);
    code_.loop("h", rows.windows, [&](const Expr& h) {
      const Expr end = code_.let("end", ir::min(rows.start(h) + rows.reach() + 1, rows.pixels));
      clear(cleared, end);
      code_.assign(cleared, end);
      add_row(h, end, prefetch, [&] { code_.assign(strayed, 1); });
    });
    clear(cleared, rows.pixels);
    code_.when(strayed, [&] { after_clearing(); });
  }

 private:
  [[nodiscard]] Expr at(const Buffer& buffer, const Expr& row) const {
    return code_.argument(buffer.id) +
           offset_of(std::array{image_, channels_.begin, row}, buffer.type.strides);
  }

  void clear(const Expr& first, const Expr& end) const {
    emit_copy(code_, target_ + first * strides_[2], zero_,
              {{code_.let("rows", end - first), 0, strides_[2]},
               {problem_.columns.pixels, 0, strides_[3]},
               {channels_.count, 0, strides_[1]}});
  }

  [[nodiscard]] Expr pixel(const Expr& index) const {
    const std::int64_t width = problem_.columns.pixels;
    if (problem_.rows.pixels == 1 || strides_[2] == width * strides_[3]) return index * strides_[3];
    return index / width * strides_[2] + index % width * strides_[3];
  }

  /// Asks for the share of the next rows that belongs to `count` windows or channels.
  void fetch(const Expr& h, const Expr& w, const Expr& c, std::int64_t count) const {
    const auto ahead = [&](const Buffer& buffer, const Expr& row, const Expr& column,
                           std::int64_t elements) {
      const graph::Dims& strides = buffer.type.strides;
      const Expr first = at(buffer, row) + column * strides[3] + c * strides[1];
      const std::int64_t line = kLineFloats * kFloatBytes / graph::element_bytes(buffer.type.dtype);
      for (std::int64_t i = 0; i < elements; i += line) code_.prefetch(first + i);
    };
    constexpr std::int64_t kMostStride = 3;
    const Axis& rows = problem_.rows;
    const std::int64_t stride = std::min(problem_.columns.stride, kMostStride);
    const bool planar = channels_.most == 1;
    const Expr next = h + (planar ? 4 : 1);
    ahead(problem_.source, next, w, count);
    ahead(*problem_.indices, next, w, count);
    for (std::int64_t i = 0; i < std::min(rows.stride, kMostStride); ++i) {
      for (std::int64_t j = 0; j < (planar ? 1 : stride); ++j) {
        ahead(problem_.target, rows.start(next) + rows.reach() - i, w * problem_.columns.stride + j,
              planar ? count * stride : count);
      }
    }
  }

  void add_row(const Expr& h, const Expr& cleared_rows, bool prefetch,
               const ir::Builder::Body& outside) const {
    const Expr gradients = code_.let("dy", at(problem_.source, h));
    const Expr indices = code_.let("indices", at(*problem_.indices, h));
    const Expr limit = code_.let("limit", cleared_rows * problem_.columns.pixels);
    const auto add = [&](const Expr& w, const Expr& c) {
      const auto read = [&](const Expr& row, const Buffer& buffer) {
        return ir::element(row, w * buffer.type.strides[3] + c * buffer.type.strides[1]);
      };
      const Expr index = code_.let("index", read(indices, *problem_.indices));
      const Expr sum = ir::element(target_, pixel(index) + c * strides_[1]);
      code_.when(
          ir::inside(index, limit),
          [&] { code_.assign(sum, sum + read(gradients, problem_.source)); }, outside);
    };
    // The innermost loop pauses once in each cache line.
    const auto in_lines = [&](const Expr& count, const ir::Builder::IndexedBody& pause,
                              const ir::Builder::IndexedBody& body) {
      if (!prefetch) return code_.loop("i", count, body);
      code_.loop("line", 0, count, kLineFloats, [&](const Expr& first) {
        pause(first);
        code_.loop("i", first, code_.let("end", ir::min(first + kLineFloats, count)), 1, body);
      });
    };
    if (channels_.most == 1) {
      in_lines(
          problem_.columns.windows, [&](const Expr& w) { fetch(h, w, 0, kLineFloats); },
          [&](const Expr& w) { add(w, 0); });
      return;
    }
    code_.loop("w", problem_.columns.windows, [&](const Expr& w) {
      in_lines(
          channels_.count, [&](const Expr& c) { fetch(h, w, c, kLineFloats); },
          [&](const Expr& c) { add(w, c); });
    });
  }

  ir::Builder& code_;
  const Problem& problem_;
  Expr zero_;  ///< Points to a zero.
  Expr image_;
  Range channels_;
  Expr own_;
  Expr target_;  ///< Where the sums are made, with `strides_`.
  graph::Dims strides_;
};

class Unpooling final : public Generator {
 public:
  Unpooling(Problem problem, Target target)
      : problem_(std::move(problem)),
        target_(std::move(target)),
        interleaved_(problem_.target.type.strides[1] == 1) {}

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    // Tasks do not share cache lines.
    std::vector<std::int64_t> blocks = ladder(1, ir::ceil_div(problem_.channels(), unit()));
    for (std::int64_t& block : blocks) block *= unit();
    return {{"channel_block", blocks},
            {"clear", {0, 1}, {"planes", "rows"}},
            {"prefetch", {0, 1}, {"no", "yes"}}};
  }

  [[nodiscard]] std::vector<Tiling> starts() const override {
    const std::int64_t wanted = problem_.worthwhile_tasks(target_.threads * (interleaved_ ? 1 : 8));
    const std::int64_t block =
        ir::ceil_div(problem_.channels(), ir::ceil_div(wanted, problem_.images()));
    const std::int64_t large = cleared_bytes(block) > target_.chip.l1_bytes / 2 ? 1 : 0;
    return {{block, large, large}, {block, 1 - large, 1 - large}};
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    if (tiling[kClearAhead] == 0) tiling[kPrefetch] = 0;
    return tiling;
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const std::int64_t tasks = problem_.images() * blocks(tiling);
    const std::int64_t rows = tiling[kClearAhead] != 0 ? problem_.rows.pixels : 1;
    return {balance(tasks, target_.threads), std::log(static_cast<double>(tasks)),
            std::log1p(static_cast<double>(cleared_bytes(tiling[kBlock])) /
                       static_cast<double>(rows * target_.chip.l1_bytes))};
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    const graph::Dims grid{problem_.images(), blocks(tiling)};
    code.stage("unpool", grid[0] * grid[1], [&](const Expr& task) {
      const std::vector<Expr> at = code.unflatten(task, grid, "n");
      const Range block = code.block("channels", at[1], tiling[kBlock], problem_.channels());
      const Expr zero = code.local("zero", 1);
      code.assign(ir::element(zero), ir::real(0));
      const auto write = [&](const Range& channels) {
        const Scatter scatter{code, problem_, zero, at[0], channels};
        if (tiling[kClearAhead] != 0) {
          scatter.while_clearing(tiling[kPrefetch] != 0);
        } else {
          scatter.after_clearing();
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
    const std::int64_t bytes = graph::element_bytes(problem_.target.type.dtype);
    return interleaved_ ? kLineFloats * kFloatBytes / bytes : 1;
  }
  [[nodiscard]] std::int64_t blocks(const Tiling& tiling) const {
    return ir::ceil_div(problem_.channels(), tiling[kBlock]);
  }
  /// Of the planes that are written together.
  [[nodiscard]] std::int64_t cleared_bytes(std::int64_t block) const {
    const std::int64_t planes = interleaved_ ? std::min(block, problem_.channels()) : 1;
    return planes * problem_.rows.pixels * problem_.columns.pixels * kFloatBytes;
  }

  Problem problem_;
  Target target_;
  bool interleaved_;
};

}  // namespace

std::unique_ptr<Generator> make_unpooling(Problem problem, const Target& target) {
  return std::make_unique<Unpooling>(std::move(problem), target);
}

}  // namespace aoe::kernels::window
