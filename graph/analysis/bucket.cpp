#include "graph/analysis/bucket.h"

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <utility>

#include "graph/analysis/attention.h"
#include "graph/analysis/chain.h"
#include "graph/analysis/open_sizes.h"
#include "graph/analysis/resampling.h"
#include "graph/shapes.h"

namespace aoe::graph {
namespace {

constexpr std::int64_t kSmallestBucket = 8;
/// Generators special-case the strides 1 and 2, so an open stride must not have those values.
constexpr std::int64_t kSmallestOpenStride = 4;

/// For each axis of a value, the loop that it follows.
using Loops = Dims;

std::int64_t next_power_of_two(std::int64_t extent) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(extent)));
}

std::int64_t bucket_size(std::int64_t extent) {
  return std::max(kSmallestBucket, next_power_of_two(extent));
}

/// Grows a subgraph to the largest sizes of its bucket, and records its actual sizes.
class BucketBuilder {
 public:
  /// `grown` may give what each open extent becomes, in place of its `bucket_size`.
  BucketBuilder(Subgraph subgraph, Dims extents, std::vector<bool> open, const Dims& grown = {})
      : result_{std::move(subgraph)}, largest_(std::move(extents)), open_(std::move(open)) {
    for (std::size_t loop = 0; loop < largest_.size(); ++loop) {
      open_[loop] = open_[loop] && largest_[loop] > 1;
      if (!open_[loop]) continue;
      const std::int64_t extent = largest_[loop];
      largest_[loop] = grown.empty() ? bucket_size(extent) : grown[loop];
      add_open_size(OpenSizes::kExtent, loop, extent, largest_[loop]);
    }
    any_extent_ = !result_.sizes.empty();
  }

  /// `loops_of(id)` returns the loops of a value, or an empty list if the value keeps its type.
  std::optional<Bucketed> finish(const auto& loops_of) && {
    if (!any_extent_) return std::nullopt;
    Subgraph& graph = result_.subgraph;
    const std::vector<ValueId> buffers = buffer_values(graph);
    double growth = 0;
    for (const ValueId id : buffers) {
      const auto elements = static_cast<double>(graph.type(id).elements());
      if (!grow_buffer(id, loops_of(id))) return std::nullopt;
      growth = std::max(growth, static_cast<double>(graph.type(id).span()) - kMaxGrowth * elements);
      // A prepacked constant would fit only one size.
      graph.values[id].role = Role::Tensor;
    }
    for (const Node& node : graph.nodes) {
      const ValueId id = node.outputs[0];
      if (std::ranges::count(buffers, id) == 0) grow_inner_value(id, loops_of(id));
    }
    if (growth > kGrowthAllowance) return std::nullopt;
    return std::move(result_);
  }

  /// Whether a stride that leaves a gap stays fixed, unless it depends on an open extent.
  bool keeps_gaps = false;

  /// Opens the steps of a random number's counter, which is its row-major position and moves by
  /// `steps` along the loops.
  void open_steps(ValueId id, const Dims& steps) {
    std::int64_t row_major = 1;
    bool varies = false;
    for (std::size_t loop = steps.size(); loop-- > 0;) {
      if (steps[loop] == 0) continue;
      if (varies || steps[loop] != row_major) add_open_size(id, loop, steps[loop], row_major);
      row_major *= largest_[loop];
      varies = varies || open_[loop];
    }
  }

 private:
  /// The bucket's largest subgraph is the one that is tuned and that sizes the scratch memory. With
  /// many short axes it would be far larger than any that runs, so a buffer may grow only by this
  /// factor, plus this many elements.
  static constexpr double kMaxGrowth = 64;
  static constexpr double kGrowthAllowance = 1 << 20;

  void add_open_size(ValueId id, std::size_t axis, std::int64_t size, std::int64_t largest) {
    OpenSizes& open = result_.subgraph.open;
    open.slots[{id, axis}] = std::ssize(open.typical);
    open.typical.push_back(largest);
    result_.sizes.push_back(size);
  }

  /// Grows a buffer, keeping the order of its axes. Returns false if it would be too large.
  bool grow_buffer(ValueId id, const Loops& loops) {
    TensorType& type = result_.subgraph.values[id].type;
    Loops order = all_axes(std::min(type.rank(), loops.size()));
    std::ranges::stable_sort(order, {}, [&](std::size_t axis) { return type.strides[axis]; });
    std::int64_t reach = 1;
    bool varies = false;
    for (const std::size_t axis : order) {
      if (type.shape[axis] == 1) continue;
      if (open_[loops[axis]]) type.shape[axis] = largest_[loops[axis]];
      std::int64_t& stride = type.strides[axis];
      if (stride == 0) continue;
      if (!varies && keeps_gaps) reach = stride;
      if (varies || stride != reach) {
        reach = std::max(reach, kSmallestOpenStride);
        add_open_size(id, axis, std::exchange(stride, reach), reach);
        varies = true;
      }
      if (type.shape[axis] > kMaxElements / reach) return false;
      reach *= type.shape[axis];
      varies = varies || open_[loops[axis]];
    }
    return true;
  }

  void grow_inner_value(ValueId id, const Loops& loops) {
    TensorType& type = result_.subgraph.values[id].type;
    for (std::size_t axis = 0; axis < type.rank(); ++axis) {
      if (type.shape[axis] > 1 && open_[loops[axis]]) type.shape[axis] = largest_[loops[axis]];
    }
    type.strides = contiguous(type.shape).strides;
    for (std::size_t axis = 0; axis < type.rank(); ++axis) {
      if (type.shape[axis] == 1) type.strides[axis] = 0;
    }
  }

  Bucketed result_;
  Dims largest_;
  std::vector<bool> open_;
  bool any_extent_ = false;
};

/// The loops are the result's axes, and then the depth.
std::optional<Bucketed> matmul_bucket(const Subgraph& subgraph, const Node& matmul) {
  const TensorType& a = subgraph.type(matmul.inputs[0]);
  const TensorType& b = subgraph.type(matmul.inputs[1]);
  const std::size_t rank = a.rank();
  if (rank > 3) return std::nullopt;
  Dims extents = subgraph.type(matmul.outputs[0]).shape;
  extents.push_back(a.shape.back());
  std::vector<bool> open(rank + 1, true);
  if (rank == 2) {
    const bool depth_is_open = a.strides[0] <= a.strides[1] && b.strides[0] >= b.strides[1];
    // A broadcast scalar has no strides that show which way it is oriented.
    open = {!depth_is_open || a.strides[1] == 0, false, depth_is_open};
  }
  return BucketBuilder(subgraph, std::move(extents), std::move(open)).finish([&](ValueId id) {
    Loops loops = all_axes(rank);
    if (id == matmul.inputs[0]) {
      loops[rank - 1] = static_cast<std::int64_t>(rank);
    } else if (id == matmul.inputs[1]) {
      loops[rank - 2] = static_cast<std::int64_t>(rank);
    }
    return loops;
  });
}

std::optional<Bucketed> embedding_bucket(const Subgraph& subgraph, const Node& node) {
  const ValueId table = node.op == Opcode::Embedding ? node.inputs[0] : node.outputs[0];
  const Dims extents{subgraph.type(node.inputs[1]).shape[0], subgraph.type(table).shape[1]};
  auto bucketed = BucketBuilder(subgraph, extents, {true, false}).finish([&](ValueId id) {
    return all_axes(id == table ? 0 : 2);
  });
  return bucketed && bucketed->sizes.size() == 1 ? bucketed : std::nullopt;
}

bool slides_over_images(const Node& node) {
  return node.op != Opcode::IntegerConv && node.attributes.contains("stride") &&
         node.ints("stride").size() == 2;
}

/// The size of an image that has `windows` windows along an axis, and that needs padding if and
/// only if the given one may.
std::int64_t grown_pixels(const Node& node, const WindowShapes& given, std::size_t axis,
                          std::int64_t windows) {
  const std::int64_t stride = node.ints("stride")[axis - 2];
  const std::int64_t pad = node.ints("pad")[axis - 2];
  const std::int64_t span = (given.filter[axis] - 1) * node.ints("dilation")[axis - 2] + 1;
  const auto covered = [&](std::int64_t count) { return (count - 1) * stride + span - pad; };
  std::int64_t unread = given.image[axis] - covered(given.result[axis]);
  // What a stride leaves over changes with the size, and must not change the bucket.
  if (stride > 1) unread = stride - 1 - std::max<std::int64_t>(pad, unread < 0 ? 1 : 0);
  return covered(windows) + unread;
}

/// The loops that `open_sizes.h` gives to the axes of a value.
Loops loops_of_axes(const Subgraph& subgraph, ValueId id) {
  Loops loops = all_axes(subgraph.type(id).rank());
  for (std::int64_t& loop : loops) loop = static_cast<std::int64_t>(loop_of(subgraph, id, loop));
  return loops;
}

std::optional<Bucketed> window_bucket(const Subgraph& subgraph, const Node& node) {
  constexpr std::size_t kLoops = 9;
  const std::vector<ValueId> buffers = buffer_values(subgraph);
  const auto needs_copy = [&](ValueId id) { return needs_dense_copy(subgraph, id); };
  if (std::ranges::count_if(subgraph.nodes, is_heavy) > 1 ||
      std::ranges::any_of(buffers, needs_copy) || !is_float(subgraph.type(node.inputs[0]).dtype) ||
      (node.inputs.size() > 1 && node.inputs[0] == node.inputs[1])) {
    return std::nullopt;
  }
  const WindowShapes shapes = window_shapes(subgraph, node).value();
  const bool of_weights = node.op == Opcode::ConvWeightGrad;
  const bool forward =
      node.op == Opcode::Conv || node.op == Opcode::MaxPool || node.op == Opcode::AvgPool;
  const ValueId image = of_weights ? node.inputs[1] : (forward ? node.inputs : node.outputs)[0];
  const ValueId windows = (forward ? node.outputs : node.inputs)[0];

  Dims extents(kLoops, 1);
  Dims grown(kLoops, 1);
  const auto grow = [&](ValueId id, std::size_t axis, std::int64_t size) {
    extents[loop_of(subgraph, id, axis)] = subgraph.type(id).shape[axis];
    grown[loop_of(subgraph, id, axis)] = size;
  };
  grow(image, 0, next_power_of_two(shapes.image[0]));
  for (const std::size_t axis : {2, 3}) {
    const std::int64_t count = bucket_size(shapes.result[axis]);
    const std::int64_t pixels = grown_pixels(node, shapes, axis, count);
    if (std::min({shapes.image[axis], shapes.result[axis], pixels}) <= 1) continue;
    grow(windows, axis, count);
    grow(image, axis, pixels);
  }
  BucketBuilder builder(subgraph, std::move(extents), std::vector<bool>(kLoops, true), grown);
  builder.keeps_gaps = true;
  const bool has_filter = kind_of(node) == OpKind::Contraction;
  return std::move(builder).finish([&](ValueId id) {
    const bool filter = has_filter && id == (of_weights ? node.outputs[0] : node.inputs[1]);
    return filter ? Loops{} : loops_of_axes(subgraph, id);
  });
}

std::optional<Bucketed> resampling_bucket(const Subgraph& subgraph, const Node& node) {
  const auto reads_operand = [&](const Node& other) {
    return std::ranges::count(other.inputs, node.inputs[0]) > 0;
  };
  if (std::ranges::count_if(subgraph.nodes, reads_operand) > 1) return std::nullopt;
  const Dims& operand = subgraph.type(node.inputs[0]).shape;
  Dims extents = subgraph.type(node.outputs[0]).shape;
  extents.insert(extents.end(), operand.begin() + 2, operand.end());
  Dims grown(extents.size());
  std::ranges::transform(extents, grown.begin(), bucket_size);
  grown[0] = next_power_of_two(extents[0]);
  std::vector<bool> open(extents.size(), true);
  open[1] = false;
  BucketBuilder builder(subgraph, std::move(extents), std::move(open), grown);
  builder.keeps_gaps = true;
  return std::move(builder).finish([&](ValueId id) { return loops_of_axes(subgraph, id); });
}

std::optional<Bucketed> recurrence_bucket(const Subgraph& subgraph, const Node& node) {
  const Dims& extents = subgraph.type(node.inputs[0]).shape;
  const Dims grown{bucket_size(extents[0]), next_power_of_two(extents[1])};
  BucketBuilder builder(subgraph, extents, {true, true, false}, grown);
  builder.keeps_gaps = true;
  return std::move(builder).finish(
      [&](ValueId id) { return all_axes(id == node.inputs[1] ? 0 : 3); });
}

/// The loops are the batch, the heads, the queries, the width, and then the keys.
std::optional<Bucketed> attention_bucket(const Subgraph& subgraph, const Node& node) {
  const std::size_t q = attention_params(node).q;
  Dims extents = subgraph.type(node.inputs[q]).shape;
  extents.push_back(subgraph.type(node.inputs[q + 1]).shape[2]);
  return BucketBuilder(subgraph, std::move(extents), {true, false, true, false, true})
      .finish([&](ValueId id) { return loops_of_axes(subgraph, id); });
}

/// Whether the chain's width is a property of the model, and so will not change. A bias, a norm's
/// weight or their gradient shows that. Other vectors do not count: attention's scores, which have
/// four axes, may come with a mask vector, and token ids with a vector of positions.
bool has_fixed_width(const Subgraph& chain, const std::vector<ChainAxis>& axes) {
  if (axes.size() != 2 || axes[1].parts.size() != 1) return false;
  return std::ranges::any_of(buffer_values(chain), [&](ValueId id) {
    const TensorType& type = chain.type(id);
    return axes[0].strides[id] == 0 && axes[1].strides[id] != 0 && type.rank() < 4 &&
           is_float(type.dtype);
  });
}

std::optional<Bucketed> chain_bucket(const Subgraph& chain) {
  const std::vector<ChainAxis> axes = merged_axes(chain);
  std::optional<Subgraph> merged = with_merged_axes(chain, axes);
  if (!merged) return std::nullopt;
  Dims extents(axes.size());
  std::ranges::transform(axes, extents.begin(), &ChainAxis::extent);
  std::vector<bool> open(axes.size(), true);
  if (has_fixed_width(chain, axes)) open.back() = false;
  BucketBuilder builder(std::move(*merged), std::move(extents), std::move(open));

  Dims first_steps;
  for (const Node& node : chain.nodes) {
    if (node.op != Opcode::Uniform) continue;
    const ValueId id = node.outputs[0];
    Dims steps(axes.size());
    std::ranges::transform(axes, steps.begin(),
                           [&](const ChainAxis& axis) { return axis.steps[id]; });
    // A key does not record the order of the nodes, so all random nodes must need the same sizes.
    if (first_steps.empty()) first_steps = steps;
    if (steps != first_steps || std::ranges::count(chain.outputs, id) > 0) return std::nullopt;
    builder.open_steps(id, steps);
  }
  return std::move(builder).finish([&](ValueId) { return all_axes(axes.size()); });
}

}  // namespace

bool has_buckets(const Node& node) {
  if (kind_of(node) == OpKind::Recurrence || is_resampling(node) || slides_over_images(node))
    return true;
  return !is_heavy(node) || kind_of(node) == OpKind::Embedding ||
         kind_of(node) == OpKind::Attention || node.op == Opcode::Matmul;
}

std::optional<Bucketed> bucket_of(const Subgraph& subgraph) {
  const auto empty = [](const Value& value) { return value.type.elements() == 0; };
  if (!subgraph.open.empty() || !std::ranges::all_of(subgraph.nodes, has_buckets) ||
      std::ranges::any_of(subgraph.values, empty)) {
    return std::nullopt;
  }
  std::optional<Bucketed> bucketed;
  const Node* heavy = heavy_node(subgraph);
  if (heavy != nullptr && slides_over_images(*heavy)) {
    bucketed = window_bucket(subgraph, *heavy);
  } else if (heavy != nullptr && is_resampling(*heavy)) {
    bucketed = resampling_bucket(subgraph, *heavy);
  } else if (heavy != nullptr && kind_of(*heavy) == OpKind::Recurrence) {
    bucketed = recurrence_bucket(subgraph, *heavy);
  } else if (heavy == nullptr) {
    bucketed = chain_bucket(subgraph);
  } else if (kind_of(*heavy) == OpKind::Attention) {
    bucketed = attention_bucket(subgraph, *heavy);
  } else {
    bucketed = (heavy->op == Opcode::Matmul ? matmul_bucket : embedding_bucket)(subgraph, *heavy);
  }
  try {
    if (bucketed) validate(bucketed->subgraph);
    return bucketed;
  } catch (const std::invalid_argument&) {
    // The grown subgraph exceeds a limit, or one tensor is both operands and cannot grow as both.
    return std::nullopt;
  }
}

}  // namespace aoe::graph
