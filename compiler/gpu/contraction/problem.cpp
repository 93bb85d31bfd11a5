#include "compiler/gpu/contraction/problem.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "graph/shapes.h"

namespace aoe::kernels::gpu {
namespace {

/// The operands' offsets, then four pairs of bounded coordinates, then the result-shaped tensors.
constexpr Slot kPixel = 2;
constexpr Slot kTap = 4;
constexpr Slot kResultPixel = 6;
constexpr Slot kGap = 8;
constexpr Slot kTensors = 10;
/// The tensors are 0 and 1, the operands, and this.
constexpr std::size_t kResult = 2;

/// `by` along an axis of one of the three tensors.
struct Move {
  std::size_t tensor = 0;
  std::size_t axis = 0;
  std::int64_t by = 1;
};

std::int64_t extent_of(const Axes& axes) {
  return std::accumulate(axes.begin(), axes.end(), std::int64_t{1},
                         [](std::int64_t all, const Axis& axis) { return all * axis.extent; });
}

class Formulator {
 public:
  explicit Formulator(const graph::Subgraph& subgraph)
      : graph_(subgraph),
        node_(*graph::heavy_node(subgraph)),
        offsets_(slot_of(subgraph.values.size())) {
    const auto shapes = graph::window_shapes(subgraph, node_);
    if (!shapes) {
      matmul();
      return;
    }
    shapes_ = *shapes;
    groups_ = node_.ints("groups")[0];
    channels_ = shapes_.filter[1];
    filters_ = shapes_.filter[0] / groups_;
    if (node_.op == graph::Opcode::Conv) {
      conv();
    } else if (node_.op == graph::Opcode::ConvInputGrad) {
      input_grad();
    } else {
      weight_grad();
    }
  }

  Problem finish() && {
    for (Axes* axes : {&batch_, &sides_[0], &sides_[1], &depth_}) {
      std::erase_if(*axes, [](const Axis& each) { return each.extent == 1; });
    }
    for (auto& bounds : bounds_) std::erase_if(bounds, [&](const Bound& b) { return holds(b); });
    for (const std::size_t operand : {0, 1}) follow(sides_.at(operand), operand);
    if (!follow(depth_, 0)) follow(depth_, 1);

    const Slot out = slot_of(graph_.outputs[0]);
    const auto pace = [&](const Axes& axes) {
      return axes.empty() ? graph::kMaxElements : axes.back().strides[out];
    };
    const std::size_t rows = pace(sides_[0]) < pace(sides_[1]) ? 1 : 0;
    const std::size_t columns = 1 - rows;
    return {extent_of(batch_),
            {extent_of(sides_.at(rows)), extent_of(sides_.at(columns))},
            extent_of(depth_),
            {view(rows, sides_.at(rows), depth_), view(columns, sides_.at(columns), depth_)},
            view(kResult, sides_.at(rows), sides_.at(columns))};
  }

 private:
  [[nodiscard]] graph::Dims strides(std::initializer_list<Move> moves) const {
    graph::Dims all(offsets_.size());
    for (const auto& [tensor, axis, by] : moves) {
      if (tensor != kResult) {
        all[tensor] += graph_.type(node_.inputs[tensor]).strides[axis] * by;
        continue;
      }
      for (const graph::ValueId id : graph::buffer_values(graph_)) {
        const graph::Dims& own = graph_.type(id).strides;
        if (!own.empty() && in_epilogue(id)) all[slot_of(id)] = own[axis] * by;
      }
    }
    return all;
  }

  [[nodiscard]] bool in_epilogue(graph::ValueId id) const {
    return id == graph_.outputs[0] ||
           std::ranges::any_of(graph_.nodes, [&](const graph::Node& node) {
             return &node != &node_ && std::ranges::count(node.inputs, id) > 0;
           });
  }

  /// A move along a bounded axis moves its coordinate too.
  [[nodiscard]] Axis axis(std::int64_t extent, std::initializer_list<Move> moves) const {
    Axis made{extent, strides(moves)};
    for (const Move& move : moves) {
      if (move.axis >= 2 && coordinates_.at(move.tensor) != 0) {
        made.strides[coordinates_.at(move.tensor) + move.axis - 2] += move.by;
      }
    }
    return made;
  }

  void shift(std::initializer_list<Move> moves) {
    std::ranges::transform(offsets_, axis(1, moves).strides, offsets_.begin(), std::plus<>{});
  }

  /// Keeps the last two axes of a tensor within `shape`.
  void bound(std::size_t tensor, Slot first, const graph::Dims& shape) {
    coordinates_.at(tensor) = first;
    bounds_.at(tensor) = {{first, shape[2]}, {first + 1, shape[3]}};
  }

  void matmul() {
    const graph::Dims& shape = graph_.type(node_.outputs[0]).shape;
    const std::size_t m = shape.size() - 2;
    const std::size_t n = m + 1;
    for (std::size_t i = 0; i < m; ++i) {
      // Where one operand is the same throughout, the batch is more of the other's side.
      Axis made = axis(shape[i], {{0, i}, {1, i}, {kResult, i}});
      const bool shared = made.strides[0] == 0 || made.strides[1] == 0;
      (shared ? sides_.at(made.strides[1] == 0 ? 0 : 1) : batch_).push_back(std::move(made));
    }
    sides_[0].push_back(axis(shape[m], {{0, m}, {kResult, m}}));
    sides_[1].push_back(axis(shape[n], {{1, n}, {kResult, n}}));
    depth_ = {axis(graph_.type(node_.inputs[0]).shape[n], {{0, n}, {1, m}})};
  }

  [[nodiscard]] std::int64_t along(const char* attribute, std::size_t d) const {
    return node_.ints(attribute)[d - 2];
  }

  void conv() {
    bound(0, kPixel, shapes_.image);
    batch_ = {axis(groups_, {{0, 1, channels_}, {1, 0, filters_}, {kResult, 1, filters_}})};
    sides_[0] = {axis(shapes_.image[0], {{0, 0}, {kResult, 0}})};
    sides_[1] = {axis(filters_, {{1, 0}, {kResult, 1}})};
    for (const std::size_t d : {2, 3}) {
      sides_[0].push_back(axis(shapes_.result[d], {{0, d, along("stride", d)}, {kResult, d}}));
      depth_.push_back(axis(shapes_.filter[d], {{0, d, along("dilation", d)}, {1, d}}));
      shift({{0, d, -along("pad", d)}});
    }
    depth_.push_back(axis(channels_, {{0, 1}, {1, 1}}));
  }

  void weight_grad() {
    bound(1, kPixel, shapes_.image);
    batch_ = {axis(groups_, {{0, 1, filters_}, {1, 1, channels_}, {kResult, 0, filters_}})};
    sides_[0] = {axis(filters_, {{0, 1}, {kResult, 0}})};
    sides_[1] = {axis(channels_, {{1, 1}, {kResult, 1}})};
    depth_ = {axis(shapes_.image[0], {{0, 0}, {1, 0}})};
    for (const std::size_t d : {2, 3}) {
      sides_[1].push_back(axis(shapes_.filter[d], {{1, d, along("dilation", d)}, {kResult, d}}));
      depth_.push_back(axis(shapes_.result[d], {{0, d}, {1, d, along("stride", d)}}));
      shift({{1, d, -along("pad", d)}});
    }
  }

  /// Pixels fall into classes by their remainder from the stride. A class meets only some taps,
  /// which lie `period` apart from `phase`, so each is a smaller product, and they make the batch:
  ///   pixel + pad = stride · q + dilation · phase + gap,   window = q − t · dilation / common
  /// No tap reaches a pixel whose gap is not 0.
  void input_grad() {
    bound(0, kPixel, shapes_.result);
    bound(1, kTap, shapes_.filter);
    bound(kResult, kResultPixel, shapes_.image);
    batch_ = {axis(groups_, {{0, 1, filters_}, {1, 0, filters_}, {kResult, 1, channels_}})};
    sides_[0] = {axis(shapes_.image[0], {{0, 0}, {kResult, 0}})};
    sides_[1] = {axis(channels_, {{1, 1}, {kResult, 1}})};
    for (const std::size_t d : {2, 3}) {
      const std::int64_t stride = along("stride", d);
      const std::int64_t dilation = along("dilation", d);
      const std::int64_t pad = along("pad", d);
      const std::int64_t common = std::gcd(stride, dilation);
      const std::int64_t period = stride / common;
      // The first q that reaches pixel 0 in any class, which may be negative.
      const std::int64_t lead = pad - dilation * (period - 1) - (common - 1);
      const std::int64_t first = lead > 0 ? ir::ceil_div(lead, stride) : lead / stride;
      const std::int64_t last = (shapes_.image[d] - 1 + pad) / stride;
      batch_.push_back(axis(period, {{1, d}, {kResult, d, dilation}}));
      batch_.push_back(axis(common, {{kResult, d}}));
      batch_.back().strides[kGap + d - 2] = 1;
      bounds_[1].push_back({kGap + d - 2, 1});
      sides_[0].push_back(axis(last - first + 1, {{0, d}, {kResult, d, stride}}));
      depth_.push_back(axis(ir::ceil_div(shapes_.filter[d], period),
                            {{0, d, -dilation / common}, {1, d, period}}));
      shift({{0, d, first}, {kResult, d, stride * first - pad}});
    }
    depth_.push_back(axis(filters_, {{0, 1}, {1, 0}}));
  }

  /// Whether no index can break the bound.
  [[nodiscard]] bool holds(const Bound& bound) const {
    std::int64_t least = offsets_[bound.slot];
    std::int64_t most = least;
    for (const Axes* axes : {&batch_, &sides_[0], &sides_[1], &depth_}) {
      for (const Axis& each : *axes) {
        const std::int64_t reach = each.strides[bound.slot] * (each.extent - 1);
        (reach < 0 ? least : most) += reach;
      }
    }
    return least >= 0 && most < bound.limit;
  }

  /// Puts the axes in the operand's order, if it then can be loaded in vectors.
  bool follow(Axes& axes, std::size_t operand) const {
    const auto contiguous = [&](const Axis& each) {
      return each.strides[operand] == 1 &&
             std::ranges::none_of(bounds_.at(operand),
                                  [&](const Bound& b) { return each.strides[b.slot] != 0; });
    };
    if (std::ranges::none_of(axes, contiguous)) return false;
    std::ranges::stable_sort(axes, std::greater<>{},
                             [&](const Axis& each) { return std::abs(each.strides[operand]); });
    return true;
  }

  [[nodiscard]] View view(std::size_t tensor, const Axes& across, const Axes& inner) const {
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
      for (const Axis& each : axes) {
        Axis next{each.extent, own(each.strides)};
        const auto continues = [&](std::int64_t a, std::int64_t b) { return a == b * each.extent; };
        if (!kept.empty() && std::ranges::equal(kept.back().strides, next.strides, continues)) {
          next.extent *= kept.back().extent;
          kept.pop_back();
        }
        kept.push_back(std::move(next));
      }
      return kept.empty() ? Axes{axis(1, {})} : kept;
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
  graph::WindowShapes shapes_;
  std::int64_t groups_ = 1;
  std::int64_t channels_ = 1;  ///< Of one group, as are the filters.
  std::int64_t filters_ = 1;
  graph::Dims offsets_;
  std::array<Slot, 3> coordinates_{};  ///< The first slot of a tensor's pair, or 0.
  std::array<std::vector<Bound>, 3> bounds_;
  Axes batch_;
  std::array<Axes, 2> sides_;
  Axes depth_;
};

}  // namespace

Slot slot_of(graph::ValueId id) { return kTensors + id; }

std::int64_t View::vector_width(const Axes& axes, Slot of, std::int64_t most) const {
  const Axis& last = axes.back();
  const auto moves = [&](const Bound& bound) { return last.strides[bound.slot] != 0; };
  if (last.strides[of] != 1 || std::ranges::any_of(bounds, moves)) return 1;
  std::int64_t width = std::gcd(std::gcd(most, last.extent), offsets[of]);
  for (const Axes* group : {&batch, &across, &inner}) {
    for (const Axis& axis : *group) {
      if (&axis != &last) width = std::gcd(width, axis.strides[of]);
    }
  }
  return width;
}

Expr View::within(const std::vector<Expr>& slots) const {
  Expr all = 1;
  for (const Bound& bound : bounds) all = ir::both(all, ir::inside(slots[bound.slot], bound.limit));
  return all;
}

void advance(Code& code, std::vector<Expr>& slots, const Axes& axes, const Expr& index) {
  graph::Dims extents;
  for (const Axis& axis : axes) extents.push_back(axis.extent);
  const std::vector<Expr> digits = code.unflatten(index, extents);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    for (Slot slot = 0; slot < slots.size(); ++slot) {
      if (axes[i].strides[slot] != 0) slots[slot] = slots[slot] + digits[i] * axes[i].strides[slot];
    }
  }
}

Problem formulate(const graph::Subgraph& subgraph) { return Formulator{subgraph}.finish(); }

}  // namespace aoe::kernels::gpu
