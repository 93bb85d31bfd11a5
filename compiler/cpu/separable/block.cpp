#include "compiler/cpu/separable/block.h"

#include <array>

#include "compiler/cpu/copy.h"
#include "compiler/cpu/micro_kernel/register_tile.h"

namespace aoe::compiler::cpu::separable {
namespace {

using ir::ceil_div;
using ir::Expr;

/// Adds a stage that packs a filter [channels, ...] as [panel][other axes][`width` channels],
/// padded with zeros.
Expr pack_panels(ir::Builder& code, const window::Buffer& filter, std::int64_t width) {
  const graph::Dims& shape = filter.type.shape;
  const std::int64_t steps = shape[1] * shape[2] * shape[3];
  Expr packed = code.prepared("panels", ir::round_up(shape[0], width) * steps);
  const auto pack = [&](const Expr& panel) {
    emit_fill(code, packed + panel * (steps * width), steps * width);
    const ir::Range channels = code.block("channels", panel, width, shape[0]);
    code.loop("step", steps, [&](const Expr& step) {
      const std::vector<Expr> at = code.unflatten(step, std::span(shape).subspan(1));
      code.loop("c", channels.count, [&](const Expr& c) {
        const std::array position{channels.begin + c, at[0], at[1], at[2]};
        code.assign(
            ir::element(packed, (panel * steps + step) * width + c),
            ir::element(code.argument(filter.id), offset_of(position, filter.type.strides)));
      });
    });
  };
  code.stage("pack", ceil_div(shape[0], width), pack, true);
  return packed;
}

class BlockEmitter {
 public:
  BlockEmitter(ir::Builder& code, const SeparableBlock& block, const SeparableSchedule& schedule,
               const target::Chip& chip)
      : code_(code), block_(block), schedule_(schedule), registers_(chip.vector_registers()) {
    if (block.before) before_panels_ = pack_panels(code, block.before->filter, width_);
    if (block.depthwise.filter) taps_ = pack_panels(code, *block.depthwise.filter, lanes_);
    if (block.after)
      after_panels_ = pack_panels(code, block.after->filter, schedule.after_vectors * lanes_);
  }

  void run_task(const Expr& task) {
    const std::int64_t strips = ceil_div(channels_, width_);
    const std::vector<Expr> at = code_.unflatten(
        task, graph::Dims{block_.depthwise.images(), schedule_.parts, schedule_.groups}, "share");
    image_ = at[0];
    first_ = code_.let("first", at[1] * down_.windows / schedule_.parts);
    end_ = code_.let("end", (at[1] + 1) * down_.windows / schedule_.parts);
    const Expr first_strip = code_.let("first_strip", at[2] * strips / schedule_.groups);
    zeros_ = code_.local("zeros", across_.pixels * pixel_floats_ + lanes_);
    emit_fill(code_, zeros_, across_.pixels * pixel_floats_ + lanes_);
    if (block_.before)
      wide_ = code_.local("wide", block_.source_rows(schedule_.band) * row_floats_);
    const bool several_bands = ceil_div(down_.windows, schedule_.parts) > schedule_.band;
    if (block_.before && several_bands) halos_ = code_.local("halos", strips * kept_ * row_floats_);
    if (block_.after)
      filtered_ = code_.local("filtered", schedule_.band * across_.windows * filtered_floats_);

    code_.loop(
        "top", first_, several_bands ? end_ : first_ + 1, schedule_.band, [&](const Expr& top) {
          const ir::Range band{top, code_.let("rows", ir::min(end_ - top, schedule_.band)),
                               schedule_.band};
          code_.loop("strip", first_strip, (at[2] + 1) * strips / schedule_.groups, 1,
                     [&](const Expr& strip) {
                       if (block_.before) expand(*block_.before, band, strip, several_bands);
                       const Expr end =
                           code_.let("channels", ir::min((strip + 1) * width_, channels_));
                       code_.loop("c", strip * width_, end, lanes_, [&](const Expr& c) {
                         code_.outlined("filter", [&] { filter(band, c, c - strip * width_); });
                       });
                     });
          if (block_.after) code_.outlined("project", [&] { project(*block_.after, band); });
        });
  }

 private:
  [[nodiscard]] Expr active(const Expr& channel, std::int64_t channels) const {
    return channels % lanes_ == 0 ? Expr{lanes_}
                                  : code_.let("active", ir::min(channels - channel, lanes_));
  }

  /// Multiplies `pixels` rows of `source` by a panel. The last tile overlaps the one before it, so
  /// that the same code serves any count.
  void multiply(const Expr& source, std::int64_t stride, const Expr& pixels, std::int64_t rows,
                const Expr& panel, std::int64_t panel_width, std::int64_t vectors,
                std::int64_t depth,
                const std::function<void(const Expr& pixel, std::int64_t vector, const Expr& sum)>&
                    finish) const {
    code_.loop("p", 0, pixels, rows, [&](const Expr& p) {
      const Expr pixel = code_.let("pixel", ir::min(p, pixels - rows));
      const Expr corner = code_.let("a_tile", source + pixel * stride);
      RegisterTile tile{.depth = {{depth, 1, panel_width}}, .unroll = schedule_.unroll};
      for (std::int64_t i = 0; i < rows; ++i) tile.rows.push_back(corner + i * stride);
      for (std::int64_t j = 0; j < vectors; ++j) tile.columns.push_back(panel + j * lanes_);
      const Sums sums = emit_tile(code_, tile);
      for (std::int64_t i = 0; i < rows; ++i) {
        for (std::int64_t j = 0; j < vectors; ++j) finish(pixel + i, j, sums[i][j]);
      }
    });
  }

  /// Computes the first 1×1 convolution into `wide_`, for one strip of channels and the rows that
  /// the band reads. Rows that the previous band also read are copied from the strip's halo.
  void expand(const PointwiseConv& conv, const ir::Range& band, const Expr& strip,
              bool several_bands) const {
    const Expr top = code_.let("source_top", down_.start(band.begin));
    const Expr halo = several_bands ? halos_ + strip * (kept_ * row_floats_) : Expr{};
    const Expr continues = several_bands && kept_ > 0 ? ir::less(first_, band.begin) : Expr{0};
    code_.when(continues, [&] { emit_copy(code_, wide_, halo, {{kept_ * row_floats_, 1, 1}}); });
    const Expr from = code_.let("from", ir::max(top + ir::select(continues, kept_, 0), 0));
    const Expr to = code_.let(
        "to", ir::min(down_.start(band.begin + band.count - 1) + down_.reach() + 1, down_.pixels));
    const graph::Dims& strides = conv.source.type.strides;
    const std::int64_t depth = conv.filter.type.shape[1];
    code_.outlined("expand", [&] {
      const Expr rows = code_.let("rows", wide_ + (from - top) * row_floats_);
      // Vectors past the last channel repeat the operands of the last real one.
      std::vector<std::pair<Expr, Expr>> vectors;
      for (std::int64_t j = 0; j < schedule_.vectors; ++j) {
        Expr channel = strip * width_ + j * lanes_;
        if (channels_ % width_ != 0)
          channel = code_.let("channel", ir::min(channel, (channels_ - 1) / lanes_ * lanes_));
        vectors.emplace_back(channel, active(channel, channels_));
      }
      multiply(code_.let("source",
                         code_.argument(conv.source.id) + image_ * strides[0] + from * strides[2]),
               strides[3], code_.let("pixels", (to - from) * across_.pixels), schedule_.rows,
               code_.let("panel", before_panels_ + strip * (depth * width_)), width_,
               schedule_.vectors, depth, [&](const Expr& pixel, std::int64_t j, const Expr& sum) {
                 const std::array<Expr, 4> position{0, vectors[j].first, 0, 0};
                 code_.store(code_.let("to", rows + pixel * width_) + j * lanes_,
                             conv.epilogue.apply(code_, sum, position, 1, vectors[j].second));
               });
    });
    code_.when(several_bands && kept_ > 0 ? ir::less(band.begin + band.max_count, end_) : Expr{0},
               [&] {
                 emit_copy(code_, halo, wide_ + band.max_count * down_.stride * row_floats_,
                           {{kept_ * row_floats_, 1, 1}});
               });
  }

  /// The depthwise convolution of a band, in the vector of channels from `c`.
  void filter(const ir::Range& band, const Expr& c, const Expr& within_strip) const {
    const std::int64_t taps = down_.taps * across_.taps;
    const Expr panel = code_.let("taps", taps_ + c * taps);
    const bool held = taps + schedule_.columns + 2 <= registers_;
    std::vector<Expr> weights;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const Expr weight = code_.load(panel + tap * lanes_);
      weights.push_back(held ? code_.let("weight", weight) : weight);
    }
    const Expr lanes = active(c, channels_);
    const window::Buffer& source = block_.depthwise.source;
    const Expr origin = code_.let(
        "origin", block_.before ? wide_ + within_strip - down_.start(band.begin) * row_floats_
                                : code_.argument(source.id) + image_ * source.type.strides[0] + c);
    code_.loop("h", band.begin, band.begin + band.count, 1, [&](const Expr& h) {
      std::vector<Expr> lines;
      for (std::int64_t i = 0; i < down_.taps; ++i) {
        const Expr row = code_.let("row", down_.start(h) + i * down_.dilation);
        lines.push_back(code_.let(
            "line", ir::select(ir::inside(row, down_.pixels), origin + row * row_floats_, zeros_)));
      }
      const auto tile = [&](const Expr& w) {
        const std::vector<Expr> sums =
            filter_tile(lines, weights, w, block_.before ? Expr{lanes_} : lanes);
        for (std::size_t i = 0; i < sums.size(); ++i)
          store_filtered(sums[i], band, c, h, w + i, lanes);
      };
      // Tiles that touch the padding get their own code.
      const std::int64_t size = schedule_.columns;
      const std::int64_t begin =
          std::min(ir::round_up(ceil_div(across_.pad, across_.stride), size), across_.windows);
      std::int64_t end = begin;
      while (end + size <= across_.windows &&
             (end + size - 1) * across_.stride - across_.pad + across_.reach() < across_.pixels)
        end += size;
      for (std::int64_t w = 0; w < begin; w += size) tile(w);
      code_.loop("w", begin, end, size, tile);
      for (std::int64_t w = end; w < across_.windows; w += size) tile(w);
    });
  }

  [[nodiscard]] std::vector<Expr> filter_tile(const std::vector<Expr>& lines,
                                              const std::vector<Expr>& weights, const Expr& w,
                                              const Expr& lanes) const {
    const std::optional<std::int64_t> known = w.constant();
    const std::int64_t count = std::min(schedule_.columns, across_.windows - known.value_or(0));
    std::vector<Expr> sums(count);
    for (Expr& sum : sums) sum = code_.var("sum", code_.splat(0));
    for (std::size_t i = 0; i < lines.size(); ++i) {
      const Expr corner = code_.let("corner", lines[i] + across_.start(w) * pixel_floats_);
      for (std::int64_t offset = 0; offset <= (count - 1) * across_.stride + across_.reach();
           ++offset) {
        if (known && ir::inside(across_.start(w) + offset, across_.pixels).is(0)) continue;
        std::optional<Expr> x;
        for (std::int64_t j = 0; j < count; ++j) {
          const std::int64_t reach = offset - j * across_.stride;
          if (reach < 0 || reach > across_.reach() || reach % across_.dilation != 0) continue;
          if (!x) x = code_.let("x", code_.load(corner + offset * pixel_floats_, lanes));
          code_.assign(sums[j],
                       sums[j] + *x * weights[i * across_.taps + reach / across_.dilation]);
        }
      }
    }
    return sums;
  }

  void store_filtered(const Expr& sum, const ir::Range& band, const Expr& c, const Expr& h,
                      const Expr& w, const Expr& lanes) const {
    const std::array position{image_, c, h, w};
    const Expr value = block_.depthwise.epilogue.apply(code_, sum, position, 1, lanes);
    if (block_.after) {
      code_.store(
          code_.let("to", filtered_ + c + (h - band.begin) * (across_.windows * filtered_floats_) +
                              w * filtered_floats_),
          value);
    } else {
      const window::Buffer& target = block_.depthwise.target;
      code_.store(
          code_.let("to", code_.argument(target.id) + offset_of(position, target.type.strides)),
          value, lanes);
    }
  }

  void project(const PointwiseConv& conv, const ir::Range& band) const {
    const std::int64_t channels = conv.filter.type.shape[0];
    const std::int64_t vectors = ceil_div(channels, lanes_);
    const std::int64_t width = schedule_.after_vectors * lanes_;
    const Expr pixels = code_.let("pixels", band.count * across_.windows);
    for_tiles(code_, "panel", vectors, {vectors}, schedule_.after_vectors,
              [&](const Expr& panel, std::int64_t count) {
                multiply(filtered_, filtered_floats_, pixels, schedule_.after_rows,
                         code_.let("b_tile", after_panels_ + panel * (channels_ * width)), width,
                         count, channels_, [&](const Expr& pixel, std::int64_t j, const Expr& sum) {
                           const std::array position{image_, panel * width + j * lanes_, band.begin,
                                                     pixel};
                           const Expr lanes = active(position[1], channels);
                           code_.store(
                               code_.let("to", code_.argument(conv.target.id) +
                                                   offset_of(position, conv.target.type.strides)),
                               conv.epilogue.apply(code_, sum, position, 1, lanes), lanes);
                         });
              });
  }

  ir::Builder& code_;
  const SeparableBlock& block_;
  const SeparableSchedule& schedule_;
  std::int64_t registers_;
  analysis::WindowAxis down_ = block_.depthwise.rows;
  analysis::WindowAxis across_ = block_.depthwise.columns;
  std::int64_t lanes_ = code_.lanes();
  std::int64_t channels_ = block_.depthwise.channels();
  std::int64_t width_ = schedule_.vectors * lanes_;  ///< The channels in a strip.
  /// The pixel and row strides of the depthwise convolution's source.
  std::int64_t pixel_floats_ = block_.before ? width_ : block_.depthwise.source.type.strides[3];
  std::int64_t row_floats_ = across_.pixels * pixel_floats_;
  /// The source rows that neighbouring bands share.
  std::int64_t kept_ = std::max<std::int64_t>(down_.reach() + 1 - down_.stride, 0);
  /// A pixel of `filtered_` is an odd number of cache lines, so that a strip uses all cache sets.
  std::int64_t filtered_floats_ = (ceil_div(channels_, 2 * kLineFloats) * 2 + 1) * kLineFloats;

  Expr before_panels_, taps_, after_panels_;
  Expr image_, first_, end_;
  Expr zeros_, wide_, halos_, filtered_;
};

}  // namespace

PointwiseConv::PointwiseConv(const graph::Subgraph& part) : epilogue(part) {
  const graph::Node& conv = *graph::heavy_node(part);
  source = {conv.inputs[0], part.type(conv.inputs[0])};
  filter = {conv.inputs[1], part.type(conv.inputs[1])};
  target = {part.outputs[0], part.type(part.outputs[0])};
}

SeparableBlock::SeparableBlock(const graph::Separable& parts)
    : depthwise(window::analyse(parts.depthwise)) {
  if (parts.before) before.emplace(*parts.before);
  if (parts.after) after.emplace(*parts.after);
}

void emit_block(ir::Builder& code, const SeparableBlock& block, const SeparableSchedule& schedule,
                const target::Chip& chip) {
  BlockEmitter emitter(code, block, schedule, chip);
  code.stage("convolve", block.depthwise.images() * schedule.parts * schedule.groups,
             [&](const Expr& task) { emitter.run_task(task); });
}

}  // namespace aoe::compiler::cpu::separable
