// Convolution, as matrix products with image patches, and pooling.
#include "graph/reference/window.h"

#include <cmath>
#include <limits>

#include "graph/reference/array.h"
#include "graph/reference/parallel.h"

namespace aoe::graph::exact {
namespace {

/// `from_end` is 1 for the columns, 2 for the rows and 3 for the planes.
SlidingAxis sliding_axis(const Node& node, const WindowShapes& shapes, std::size_t from_end) {
  if (from_end > shapes.spatial_axes()) return {};
  const std::size_t axis = shapes.spatial_axes() - from_end;
  SlidingAxis sliding{shapes.image[2 + axis],      shapes.filter[2 + axis],
                      shapes.result[2 + axis],     node.ints("stride")[axis],
                      node.ints("dilation")[axis], node.ints("pad")[axis]};
  if (node.attributes.contains("counted")) {
    sliding.counted_before = node.ints("counted")[axis];
    sliding.counted_after = node.ints("counted")[shapes.spatial_axes() + axis];
  }
  return sliding;
}

/// A run of consecutive windows, numbered across the whole batch. For each group of channels, they
/// are the columns of two matrices: the image patches (im2col), and the convolution's result.
class Columns {
 public:
  Columns(const Windows& windows, std::int64_t first, std::int64_t count, std::int64_t groups)
      : windows_(windows),
        count_(count),
        channels_(windows.shapes.filter[1]),
        filters_(windows.shapes.filter[0] / groups),
        pixels_(windows.taps() * count, -1) {
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t image = (first + i) / windows.count();
      const std::int64_t window = (first + i) % windows.count();
      results_.push_back(image * windows.shapes.result[1] * windows.count() + window);
      windows.each_tap(window, [&](std::int64_t tap, std::int64_t pixel) {
        pixels_[tap * count + i] = image * windows.shapes.image[1] * windows.pixels() + pixel;
      });
    }
  }

  /// Calls `visit(in the matrix, in the image)`, except for padding.
  template <typename Visit>
  void each_patch_element(std::int64_t group, Visit visit) const {
    const std::int64_t size = std::ssize(pixels_);
    for (std::int64_t c = 0; c < channels_; ++c) {
      const std::int64_t plane = (group * channels_ + c) * windows_.pixels();
      for (std::int64_t i = 0; i < size; ++i) {
        if (pixels_[i] >= 0) visit(c * size + i, plane + pixels_[i]);
      }
    }
  }

  /// Calls `visit(in the matrix, in the result)`.
  template <typename Visit>
  void each_result_element(std::int64_t group, Visit visit) const {
    for (std::int64_t k = 0; k < filters_; ++k) {
      const std::int64_t plane = (group * filters_ + k) * windows_.count();
      for (std::int64_t i = 0; i < count_; ++i) visit(k * count_ + i, plane + results_[i]);
    }
  }

 private:
  const Windows& windows_;
  std::int64_t count_;
  std::int64_t channels_;
  std::int64_t filters_;
  Dims pixels_;
  Dims results_;
};

auto gather(const Array& from, std::vector<double>& to) {
  return [source = from.values.data(), target = to.data()](std::int64_t i, std::int64_t at) {
    target[i] = source[at];
  };
}

auto scatter_add(const std::vector<double>& from, Array& to) {
  return [source = from.data(), target = to.values.data()](std::int64_t i, std::int64_t at) {
    target[at] += source[i];
  };
}

/// The windows that are multiplied at once.
constexpr std::int64_t kColumns = 512;

/// Adds to `out` what the windows from `begin` to `end` contribute.
void convolve_windows(const Windows& windows, const Node& node, const Operands& operands,
                      std::int64_t begin, std::int64_t end, Array& out) {
  const std::int64_t groups = node.ints("groups")[0];
  const std::int64_t filters = windows.shapes.filter[0] / groups;
  const std::int64_t depth = windows.shapes.filter[1] * windows.taps();
  std::vector<double> patches;
  std::vector<double> results;
  for (std::int64_t first = begin; first < end; first += kColumns) {
    const std::int64_t count = std::min(kColumns, end - first);
    const Columns columns(windows, first, count, groups);
    for (std::int64_t group = 0; group < groups; ++group) {
      patches.assign(depth * count, 0);
      results.assign(filters * count, 0);
      const std::int64_t filter = group * filters * depth;
      if (node.op == Opcode::Conv || node.op == Opcode::IntegerConv) {
        columns.each_patch_element(group, gather(*operands[0], patches));
        multiply_add({operands[1]->values.data() + filter, filters, depth},
                     {patches.data(), depth, count}, results.data());
        columns.each_result_element(group, scatter_add(results, out));
      } else if (node.op == Opcode::ConvInputGrad) {
        columns.each_result_element(group, gather(*operands[0], results));
        multiply_add({operands[1]->values.data() + filter, filters, depth, true},
                     {results.data(), filters, count}, patches.data());
        columns.each_patch_element(group, scatter_add(patches, out));
      } else {
        columns.each_result_element(group, gather(*operands[0], results));
        columns.each_patch_element(group, gather(*operands[1], patches));
        multiply_add({results.data(), filters, count}, {patches.data(), depth, count, true},
                     out.values.data() + filter);
      }
    }
  }
}

std::vector<Array> max_pool(const Windows& windows, const Array& x) {
  Array y = zeros(windows.shapes.result);
  Array indices = y;
  for (std::int64_t i = 0; i < std::ssize(y.values); ++i) {
    const double* plane = x.values.data() + i / windows.count() * windows.pixels();
    double best = -std::numeric_limits<double>::infinity();
    std::int64_t index = -1;
    windows.each_tap(i % windows.count(), [&](std::int64_t, std::int64_t pixel) {
      if (index >= 0 && plane[pixel] <= best) return;
      if (std::isnan(best) && !std::isnan(plane[pixel])) return;
      best = plane[pixel];
      index = pixel;
    });
    y.values[i] = best;
    indices.values[i] = static_cast<double>(index);
  }
  return {std::move(y), std::move(indices)};
}

Array max_pool_grad(const Windows& windows, const Array& dy, const Array& indices) {
  Array dx = zeros(windows.shapes.image);
  for (std::int64_t i = 0; i < std::ssize(dy.values); ++i) {
    const double pixel = indices.values[i];
    if (pixel < 0 || pixel >= static_cast<double>(windows.pixels())) continue;
    const std::int64_t plane = i / windows.count() * windows.pixels();
    dx.values[plane + static_cast<std::int64_t>(pixel)] += dy.values[i];
  }
  return dx;
}

double counted_taps(const SlidingAxis& axis, std::int64_t window) {
  double count = 0;
  for (std::int64_t tap = 0; tap < axis.taps; ++tap) {
    const std::int64_t at = axis.position(window, tap);
    if (-axis.counted_before <= at && at < axis.size + axis.counted_after) ++count;
  }
  return count;
}

Array avg_pool(const Windows& windows, const Node& node, const Array& operand) {
  const bool gradient = node.op == Opcode::AvgPoolGrad;
  Array result = zeros(gradient ? windows.shapes.image : windows.shapes.result);
  const std::int64_t planes = windows.shapes.image[0] * windows.shapes.image[1];
  for (std::int64_t i = 0; i < planes * windows.count(); ++i) {
    const std::int64_t window = i % windows.count();
    const std::int64_t plane = i / windows.count() * windows.pixels();
    const auto [d, h, w] = windows.place(window);
    const double divisor = counted_taps(windows.planes, d) * counted_taps(windows.rows, h) *
                           counted_taps(windows.columns, w);
    windows.each_tap(window, [&](std::int64_t, std::int64_t pixel) {
      const std::int64_t at = plane + pixel;
      result.values[gradient ? at : i] += operand.values[gradient ? i : at] / divisor;
    });
  }
  return result;
}

}  // namespace

Windows::Windows(const Graph& graph, const Node& node)
    : shapes(window_shapes(graph, node).value()),
      planes(sliding_axis(node, shapes, 3)),
      rows(sliding_axis(node, shapes, 2)),
      columns(sliding_axis(node, shapes, 1)) {}

Array convolve(const Graph& graph, const Node& node, const Operands& operands) {
  constexpr std::int64_t kMostParts = 64;
  constexpr std::int64_t kMostPartialSums = 4 << 20;
  const Windows windows(graph, node);
  Array out = zeros(graph.type(node.outputs[0]).shape);
  const std::int64_t total = windows.shapes.image[0] * windows.count();
  if (total == 0 || out.values.empty()) return out;
  // No two parts may add to one element. An image's windows overlap in its gradient, so they stay
  // together. All windows add to the weights' gradient, so each part has its own copy of that.
  const std::int64_t unit = node.op == Opcode::ConvInputGrad ? windows.count() : 1;
  const bool copies = node.op == Opcode::ConvWeightGrad;
  const std::int64_t most = copies ? kMostPartialSums / std::ssize(out.values) : kMostParts;
  const std::int64_t parts =
      std::max<std::int64_t>(1, std::min({total / unit, total / kColumns, most, kMostParts}));
  std::vector<Array> partial_sums(copies ? parts - 1 : 0);
  const auto boundary = [&](std::int64_t part) { return total / unit * part / parts * unit; };
  const std::int64_t rows = windows.shapes.filter[0] + windows.shapes.filter[1] * windows.taps();
  const PartCost cost{windows.shapes.terms() / static_cast<double>(parts),
                      rows * kColumns * std::int64_t{sizeof(double)}};
  for_each_part(parts, cost, [&](std::int64_t part) {
    Array* sums = &out;
    if (copies && part > 0) sums = &(partial_sums[part - 1] = zeros(out.shape));
    convolve_windows(windows, node, operands, boundary(part), boundary(part + 1), *sums);
  });
  for (const Array& sums : partial_sums) {
    for (std::size_t i = 0; i < sums.values.size(); ++i) out.values[i] += sums.values[i];
  }
  return out;
}

std::vector<Array> pool(const Graph& graph, const Node& node, const Operands& operands) {
  const Windows windows(graph, node);
  if (node.op == Opcode::MaxPool) return max_pool(windows, *operands[0]);
  if (node.op == Opcode::MaxPoolGrad) return {max_pool_grad(windows, *operands[0], *operands[1])};
  return {avg_pool(windows, node, *operands[0])};
}

}  // namespace aoe::graph::exact
