#include "compiler/gpu/contraction/gemm.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "compiler/analysis/index_map.h"

namespace aoe::compiler::gpu {
namespace {

/// The slots are the two operands' offsets, four pairs of bounded coordinates, and then the offsets
/// of the tensors that have the result's shape.
constexpr Slot kPixel = 2;
constexpr Slot kTap = 4;
constexpr Slot kResultPixel = 6;
constexpr Slot kGap = 8;
constexpr Slot kTensors = 10;
/// The index of the result among the three tensors. The operands are 0 and 1.
constexpr std::size_t kResult = 2;

std::int64_t extent_of(const Axes& axes) {
  return std::accumulate(axes.begin(), axes.end(), std::int64_t{1},
                         [](std::int64_t all, const GemmAxis& axis) { return all * axis.extent; });
}

class GemmBuilder {
 public:
  explicit GemmBuilder(const graph::Subgraph& subgraph)
      : graph_(subgraph),
        node_(*graph::heavy_node(subgraph)),
        offsets_(slot_of(subgraph.values.size())) {
    if (node_.op == graph::Opcode::Matmul) {
      matmul();
    } else if (node_.op == graph::Opcode::ConvInputGrad) {
      input_gradient(analysis::Convolution{subgraph});
    } else {
      convolution(analysis::Convolution{subgraph});
    }
  }

  Gemm finish() && {
    for (Axes* axes : {&batch_, &sides_[0], &sides_[1], &depth_}) {
      std::erase_if(*axes, [](const GemmAxis& each) { return each.extent == 1; });
    }
    for (auto& bounds : bounds_)
      std::erase_if(bounds, [&](const Bound& b) { return always_holds(b); });
    for (const std::size_t operand : {0, 1}) order_for_vectors(sides_.at(operand), operand);
    if (!order_for_vectors(depth_, 0)) order_for_vectors(depth_, 1);

    const Slot out = slot_of(graph_.outputs[0]);
    const auto result_stride = [&](const Axes& axes) {
      return axes.empty() ? graph::kMaxElements : axes.back().strides[out];
    };
    const std::size_t rows = result_stride(sides_[0]) < result_stride(sides_[1]) ? 1 : 0;
    const std::size_t columns = 1 - rows;
    return {extent_of(batch_),
            {extent_of(sides_.at(rows)), extent_of(sides_.at(columns))},
            extent_of(depth_),
            {view(rows, sides_.at(rows), depth_), view(columns, sides_.at(columns), depth_)},
            view(kResult, sides_.at(rows), sides_.at(columns))};
  }

 private:
  [[nodiscard]] bool in_epilogue(graph::ValueId id) const {
    return id == graph_.outputs[0] ||
           std::ranges::any_of(graph_.nodes, [&](const graph::Node& node) {
             return &node != &node_ && std::ranges::count(node.inputs, id) > 0;
           });
  }

  /// How far the steps move each slot. A step along a bounded axis moves its coordinate too.
  [[nodiscard]] graph::Dims distances(const analysis::Steps& steps) const {
    graph::Dims all(offsets_.size());
    for (std::size_t tensor = 0; tensor < steps.size(); ++tensor) {
      const auto [axis, count] = steps.at(tensor);
      if (tensor != kResult) all[tensor] = graph_.type(node_.inputs[tensor]).strides[axis] * count;
      if (axis >= 2 && coordinates_.at(tensor) != 0)
        all[coordinates_.at(tensor) + axis - 2] = count;
    }
    for (const graph::ValueId id : graph::buffer_values(graph_)) {
      const graph::Dims& strides = graph_.type(id).strides;
      if (strides.empty() || !in_epilogue(id)) continue;
      all[slot_of(id)] = strides[steps[kResult].axis] * steps[kResult].count;
    }
    return all;
  }

  [[nodiscard]] Axes axes_of(const std::vector<analysis::Loop>& loops) const {
    Axes all;
    for (const analysis::Loop& loop : loops) all.push_back({loop.extent, distances(loop.steps)});
    return all;
  }

  void apply(const analysis::IndexMap& map) {
    batch_ = axes_of(map.batch);
    sides_ = {axes_of(map.rows), axes_of(map.columns)};
    depth_ = axes_of(map.depth);
    for (const analysis::Steps& steps : map.start) {
      std::ranges::transform(offsets_, distances(steps), offsets_.begin(), std::plus<>{});
    }
  }

  /// Bounds the last two coordinates of a tensor by its shape, in the slots from `first` on.
  void bound(std::size_t tensor, Slot first) {
    const graph::Dims& shape =
        graph_.type(tensor == kResult ? node_.outputs[0] : node_.inputs[tensor]).shape;
    coordinates_.at(tensor) = first;
    bounds_.at(tensor) = {{first, shape[2]}, {first + 1, shape[3]}};
  }

  /// Unless the layouts say otherwise, the sum over a convolution's channels is the innermost.
  void move_channels_inside_taps() { std::ranges::rotate(depth_, depth_.begin() + 1); }

  void matmul() {
    const graph::TensorType& a = graph_.type(node_.inputs[0]);
    analysis::IndexMap map = analysis::matmul_map(a.shape, graph_.type(node_.outputs[0]).shape);
    analysis::fold_broadcast_batch(map, a, graph_.type(node_.inputs[1]));
    apply(map);
  }

  /// A convolution or its weight gradient.
  void convolution(const analysis::Convolution& conv) {
    const bool forward = conv.op == graph::Opcode::Conv;
    bound(forward ? 0 : 1, kPixel);
    apply(conv.map(std::vector{conv.full_range(0), conv.full_range(1)}));
    if (forward) move_channels_inside_taps();
  }

  /// A pixel's remainder modulo the stride decides which taps reach it: those that lie `period`
  /// apart from `phase` on. Each remainder is thus a smaller product, and they form the batch:
  ///   pixel + pad = stride · q + dilation · phase + gap,   window = q − t · dilation / common
  /// No tap reaches a pixel whose gap is not 0. All products have the same size, and the bounds
  /// mask what overhangs the tensors.
  void input_gradient(const analysis::Convolution& conv) {
    bound(0, kPixel);
    bound(1, kTap);
    bound(kResult, kResultPixel);
    const auto all_pixels = [](const analysis::WindowAxis& axis) {
      const std::int64_t common = std::gcd(axis.stride, axis.dilation);
      const std::int64_t period = axis.stride / common;
      // The first q that reaches pixel 0 for any remainder. It may be negative.
      const std::int64_t lead = axis.pad - axis.dilation * (period - 1) - (common - 1);
      const std::int64_t first = lead > 0 ? ir::ceil_div(lead, axis.stride) : lead / axis.stride;
      const std::int64_t last = (axis.pixels - 1 + axis.pad) / axis.stride;
      return analysis::PixelClass{.first = axis.stride * first - axis.pad,
                                  .phases = period,
                                  .phase_step = axis.dilation,
                                  .pixels = last - first + 1,
                                  .taps = ir::ceil_div(axis.taps, period),
                                  .tap_step = period,
                                  .source = first,
                                  .source_step = axis.dilation / common};
    };
    apply(conv.map(std::vector{all_pixels(conv.axes[0]), all_pixels(conv.axes[1])}));
    move_channels_inside_taps();
    // A loop over the gaps follows each loop over the phases.
    for (const int d : {0, 1}) {
      const analysis::WindowAxis& axis = conv.axes.at(d);
      GemmAxis gaps{std::gcd(axis.stride, axis.dilation),
                    distances({{{}, {}, {std::size_t{2} + d, 1}}})};
      gaps.strides[kGap + d] = 1;
      batch_.insert(batch_.begin() + 2 + 2 * d, std::move(gaps));
      bounds_[1].push_back({kGap + d, 1});
    }
  }

  /// Whether the bound holds for all indices.
  [[nodiscard]] bool always_holds(const Bound& bound) const {
    std::int64_t least = offsets_[bound.slot];
    std::int64_t most = least;
    for (const Axes* axes : {&batch_, &sides_[0], &sides_[1], &depth_}) {
      for (const GemmAxis& each : *axes) {
        const std::int64_t reach = each.strides[bound.slot] * (each.extent - 1);
        (reach < 0 ? least : most) += reach;
      }
    }
    return least >= 0 && most < bound.limit;
  }

  /// Sorts the axes into the operand's memory order, if that lets it be loaded in vectors.
  bool order_for_vectors(Axes& axes, std::size_t operand) const {
    const auto contiguous = [&](const GemmAxis& each) {
      return each.strides[operand] == 1 &&
             std::ranges::none_of(bounds_.at(operand),
                                  [&](const Bound& b) { return each.strides[b.slot] != 0; });
    };
    if (std::ranges::none_of(axes, contiguous)) return false;
    std::ranges::stable_sort(axes, std::greater<>{},
                             [&](const GemmAxis& each) { return std::abs(each.strides[operand]); });
    return true;
  }

  [[nodiscard]] GemmTensor view(std::size_t tensor, const Axes& across, const Axes& inner) const {
    const graph::ValueId id = tensor == kResult ? graph_.outputs[0] : node_.inputs[tensor];
    const auto own = [&](graph::Dims all) {
      for (Slot slot = 0; slot < all.size(); ++slot) {
        const bool offset = tensor == kResult ? slot >= kTensors : slot == tensor;
        if (!offset && std::ranges::count(bounds_.at(tensor), slot, &Bound::slot) == 0)
          all[slot] = 0;
      }
      return all;
    };
    const auto merged = [&](const Axes& axes) {
      Axes kept;
      for (const GemmAxis& each : axes) {
        GemmAxis next{each.extent, own(each.strides)};
        const auto continues = [&](std::int64_t a, std::int64_t b) { return a == b * each.extent; };
        if (!kept.empty() && std::ranges::equal(kept.back().strides, next.strides, continues)) {
          next.extent *= kept.back().extent;
          kept.pop_back();
        }
        kept.push_back(std::move(next));
      }
      return kept.empty() ? Axes{{1, distances({})}} : kept;
    };
    return {id,
            graph_.type(id).dtype,
            tensor == kResult ? slot_of(id) : tensor,
            merged(batch_),
            merged(across),
            merged(inner),
            own(offsets_),
            bounds_.at(tensor)};
  }

  const graph::Subgraph& graph_;
  const graph::Node& node_;
  graph::Dims offsets_;
  std::array<Slot, 3> coordinates_{};  ///< The first slot of a tensor's pair, or 0.
  std::array<std::vector<Bound>, 3> bounds_;
  Axes batch_;
  std::array<Axes, 2> sides_;
  Axes depth_;
};

}  // namespace

Slot slot_of(graph::ValueId id) { return kTensors + id; }

std::int64_t GemmTensor::vector_width(const Axes& axes, Slot of, std::int64_t most) const {
  const GemmAxis& last = axes.back();
  const auto moves = [&](const Bound& bound) { return last.strides[bound.slot] != 0; };
  if (last.strides[of] != 1 || std::ranges::any_of(bounds, moves)) return 1;
  std::int64_t width = std::gcd(std::gcd(most, last.extent), offsets[of]);
  for (const Axes* group : {&batch, &across, &inner}) {
    for (const GemmAxis& axis : *group) {
      if (&axis != &last) width = std::gcd(width, axis.strides[of]);
    }
  }
  return width;
}

Expr GemmTensor::within(const std::vector<Expr>& slots) const {
  Expr all = 1;
  for (const Bound& bound : bounds) all = ir::both(all, ir::inside(slots[bound.slot], bound.limit));
  return all;
}

void advance(DeviceBuilder& code, std::vector<Expr>& slots, const Axes& axes, const Expr& index) {
  graph::Dims extents;
  for (const GemmAxis& axis : axes) extents.push_back(axis.extent);
  const std::vector<Expr> digits = code.unflatten(index, extents);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    for (Slot slot = 0; slot < slots.size(); ++slot) {
      if (axes[i].strides[slot] != 0) slots[slot] = slots[slot] + digits[i] * axes[i].strides[slot];
    }
  }
}

Gemm as_gemm(const graph::Subgraph& subgraph) { return GemmBuilder{subgraph}.finish(); }

}  // namespace aoe::compiler::gpu
