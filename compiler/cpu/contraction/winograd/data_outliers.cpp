#include "compiler/cpu/contraction/winograd/data_outliers.h"

#include <cmath>
#include <utility>
#include <vector>

#include "compiler/cpu/copy.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using ir::Expr;

/// A smaller value changes other results by less than 1e-3 of their typical size.
constexpr double kOutlierRatio = 1024;
constexpr double kLogOfZero = -128;

/// Rows of the transform that together read every pixel of the image. Row 1 reads all of a tile but
/// its first and last pixel, which are padding or lie inside another tile if the image is padded.
std::vector<std::int64_t> covering_rows(const TiledImage& data, std::int64_t pad,
                                        std::int64_t gap) {
  if (pad >= gap) return {1};
  return {0, 1, std::ssize(data.matrix) - 1};
}

}  // namespace

DataOutliers::DataOutliers(ir::Builder& code, const TiledImage& data, const PointLayout& layout,
                           ir::Range channels, bool in_lanes)
    : code_(code),
      data_(data),
      layout_(layout),
      channels_(std::move(channels)),
      in_lanes_(in_lanes) {
  const std::int64_t floats = layout.groups * layout.group;
  largest_ = code.local("data_statistics", 3 * floats);
  log_sums_ = largest_ + floats;
  counts_ = log_sums_ + floats;
  emit_fill(code, largest_, 3 * floats);
}

void DataOutliers::each_vector(const ir::Builder::IndexedBody& body) const {
  code_.loop("c", 0, channels_.count, code_.lanes(), body);
}

void DataOutliers::add(const Expr& points, const Expr& tiles) const {
  const auto add_vector = [&](const Expr& c) {
    const Expr first = code_.let("first", points + layout_.place(0, c));
    const Expr largest = code_.var("largest", code_.load(largest_ + c));
    const Expr log_sum = code_.var("log_sum", code_.load(log_sums_ + c));
    const Expr count = code_.var("count", code_.load(counts_ + c));
    code_.loop("tile", tiles, [&](const Expr& tile) {
      const Expr size = code_.var("size", code_.splat(0));
      for (const std::int64_t i : covering_rows(data_, data_.pad_top, data_.row_dilation)) {
        for (const std::int64_t j : covering_rows(data_, data_.pad_left, data_.column_dilation)) {
          const std::int64_t point = (i * std::ssize(data_.matrix) + j) * layout_.point_floats();
          const Expr value = code_.load(first + tile * layout_.group + point);
          code_.assign(size,
                       ir::lanewise(ir::Op::MaxMagnitude, size, ir::lanewise(ir::Op::Abs, value)));
        }
      }
      const Expr is_zero = ir::equal(size, ir::real(0));
      code_.assign(largest, ir::lanewise(ir::Op::MaxMagnitude, largest, size));
      code_.assign(log_sum,
                   log_sum + ir::lanewise(ir::Op::Log, ir::select(is_zero, ir::real(1), size)));
      code_.assign(count, count + ir::select(is_zero, ir::real(0), ir::real(1)));
    });
    code_.store(largest_ + c, largest);
    code_.store(log_sums_ + c, log_sum);
    code_.store(counts_ + c, count);
  };
  code_.outlined("sample_data", [&] { each_vector(add_vector); });
}

std::function<Expr(const TileRow&)> DataOutliers::finish() const {
  // The flags take the place of the largest magnitudes.
  each_vector([&](const Expr& c) {
    const Expr count = code_.let("count", code_.load(counts_ + c));
    const Expr mean = code_.let("log_mean", code_.load(log_sums_ + c) / count);
    const Expr typical = code_.let(
        "typical",
        ir::max_lanes(ir::select(ir::less(ir::real(0), count), mean, ir::real(kLogOfZero))));
    const Expr excess = ir::lanewise(ir::Op::Log, code_.load(largest_ + c)) - typical;
    code_.store(largest_ + c, ir::select(ir::less(ir::real(std::log(kOutlierRatio)), excess),
                                         ir::real(1), ir::real(0)));
  });
  return [*this](const TileRow& row) {
    const Expr channel = (in_lanes_ ? row.channel : row.image) - channels_.begin;
    return code_.let("has_outlier",
                     code_.load(largest_ + channel, code_.lanes(), in_lanes_ ? 1 : 0));
  };
}

}  // namespace aoe::compiler::cpu::contraction
