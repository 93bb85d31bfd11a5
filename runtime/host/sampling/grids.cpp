// GridSample and AffineGrid.
#include <algorithm>
#include <numeric>

#include "frontend/onnx/ops/resize_plan.h"
#include "frontend/onnx/ops/shape_arithmetic.h"
#include "runtime/host/sampling/samples.h"

namespace aoe::host {
namespace {

struct GridSampler {
  explicit GridSampler(Node& node) : aligned(node.flag("align_corners")) {
    const std::string_view mode = node.opset < 20
                                      ? node.choice("mode", {"bilinear", "nearest", "bicubic"})
                                      : node.choice("mode", {"linear", "nearest", "cubic"});
    if (mode != "nearest") radius = mode.ends_with("linear") ? 1 : 2;
    const std::string_view padding = node.choice("padding_mode", {"zeros", "border", "reflection"});
    clamps = padding == "border";
    reflects = padding == "reflection";
  }

  [[nodiscard]] int64_t pixel(int64_t index, int64_t size) const {
    if (clamps) return std::clamp<int64_t>(index, 0, size - 1);
    if (!reflects || (index >= 0 && index < size)) return index;
    if (aligned) return onnx::pad_source("reflect", index, size);
    const int64_t phase = onnx::pad_source("wrap", index, 2 * size);
    return std::min(phase, 2 * size - 1 - phase);
  }

  /// `T` is the grid's type, in which other runtimes round the coordinate.
  template <class T>
  [[nodiscard]] Taps taps(T position, int64_t size) const {
    const auto length = static_cast<T>(size);
    const double at =
        bounded(aligned ? (position + 1) / 2 * (length - 1) : ((position + 1) * length - 1) / 2);
    Taps result;
    if (radius == 0) result.add(pixel(static_cast<int64_t>(std::rint(at)), size), 1, size);
    const auto below = static_cast<int64_t>(std::floor(at));
    for (int64_t index = below + 1 - radius; index <= below + radius; ++index) {
      const double distance = std::abs(static_cast<double>(index) - at);
      result.add(pixel(index, size),
                 radius == 1 ? 1 - distance : onnx::cubic_weight(distance, -0.75), size);
    }
    return result;
  }

  void operator()(const Call& call) const {
    const Value x = as_reals(call.input(0));
    require(x.shape.size() > 2, "its input must have at least 3 axes");
    const Value grid = as_reals(call.input(1, x.shape.size()));
    const Dims sizes(x.shape.begin() + 2, x.shape.end());
    require(grid.shape[0] == x.shape[0] && grid.shape.back() == std::ssize(sizes),
            "its grid does not fit its input");
    Dims shape = x.shape;
    std::copy(grid.shape.begin() + 1, grid.shape.end() - 1, shape.begin() + 2);
    const Value y = allocate(x.type, shape);
    require(x.elements() > 0 || y.elements() == 0, "its images are empty");
    constexpr int64_t kBlock = 512;
    const int64_t points = product(shape, 2);
    const int64_t blocks = y.elements() > 0 ? (points + kBlock - 1) / kBlock : 0;
    const int64_t channels = shape[1];
    const auto sample_blocks = [&](int64_t item, int64_t end) {
      Samples samples(sizes);
      std::vector<Taps> each(sizes.size());
      for (; item < end; ++item, samples.clear()) {
        const int64_t image = item / blocks;
        const int64_t first = item % blocks * kBlock;
        for (int64_t point = first; point < std::min(points, first + kBlock); ++point) {
          // A grid lists the innermost coordinate first.
          int64_t at = (image * points + point + 1) * std::ssize(sizes);
          for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
            --at;
            each[axis] = grid.type == kFloat ? taps(grid.as<float>()[at], sizes[axis])
                                             : taps(grid.as<double>()[at], sizes[axis]);
          }
          samples.add(each);
          samples.end_point();
        }
        for (int64_t plane = image * channels; plane < (image + 1) * channels; ++plane)
          samples.read(x, plane * product(sizes), y, plane * points + first);
      }
    };
    parallel_for(call.threading, shape[0] * blocks, std::min(points, kBlock) * (channels + 8) * 4,
                 sample_blocks);
    call.output(cast(y, call.input(0).type));
  }

  bool aligned;
  bool clamps = false;
  bool reflects = false;
  int64_t radius = 0;
};

Compute affine_grid(Node& node) {
  return [aligned = node.flag("align_corners")](const Call& call) {
    Dims shape = call.integers(1);
    const int64_t rank = std::ssize(shape) - 2;
    require(rank > 0 && call.input(0).shape == Dims{shape[0], rank, rank + 1},
            "its theta does not fit its size");
    shape.erase(shape.begin() + 1);
    shape.push_back(rank);
    const Value y = allocate(kDouble, shape);
    const std::vector<double> theta = call.reals(0);
    const std::span out = y.as<double>();
    std::vector<double> position(rank + 1, 1);
    for (int64_t point = 0; point * rank < std::ssize(out); ++point) {
      int64_t rest = point;
      for (int64_t k = 0; k < rank; rest /= shape[rank - k], ++k) {
        const auto size = static_cast<double>(shape[rank - k]);
        const auto index = static_cast<double>(rest % shape[rank - k]);
        position[k] = size > 1 ? (2 * index + 1 - size) / (aligned ? size - 1 : size) : 0;
      }
      for (int64_t k = 0; k < rank; ++k) {
        out[point * rank + k] = std::inner_product(position.begin(), position.end(),
                                                   &theta[(rest * rank + k) * (rank + 1)], 0.0);
      }
    }
    call.output(cast(y, call.input(0).type));
  };
}

}  // namespace

void add_grid_operators(Implementations& table) {
  table["AffineGrid"] = affine_grid;
  table["GridSample"] = [](Node& node) -> Compute { return GridSampler(node); };
}

}  // namespace aoe::host
