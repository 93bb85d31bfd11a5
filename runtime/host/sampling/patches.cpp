// Operators on sliding windows: Col2Im, MaxPool with its indices, MaxUnpool and DeformConv.
#include <algorithm>
#include <cstring>

#include "frontend/onnx/ops/window.h"
#include "runtime/host/sampling/samples.h"

namespace aoe::host {
namespace {

using onnx::Window;
using onnx::WindowAxis;

/// A window's attributes can be read only with the image's shape, so each run reads them.
Compute with_window(Node& node, std::initializer_list<std::string_view> attributes,
                    void (*compute)(Node&, const Call&)) {
  for (const std::string_view name : attributes) node.has(name);
  return [compute, definition = node.definition](const Call& call) {
    Node own(definition);
    compute(own, call);
  };
}

Dims window_sizes(const Window& window, int64_t WindowAxis::* member, Dims leading = {}) {
  for (const WindowAxis& s : window.axes) leading.push_back(s.*member);
  check_shape(leading);
  return leading;
}

/// Calls `visit(axis, coordinate)` for a tap of the window at an output, innermost axis first.
template <class Visit>
void locate_tap(const Window& window, int64_t output, int64_t tap, const Visit& visit) {
  for (std::size_t axis = window.axes.size(); axis-- > 0;) {
    const WindowAxis& s = window.axes[axis];
    visit(axis, output % s.output * s.stride - s.before + tap % s.size * s.dilation);
    output /= s.output;
    tap /= s.size;
  }
}

/// [output, tap]: the pixel that each tap reads, or -1 in the padding.
Value tap_pixels(const Window& window) {
  const int64_t taps = product(window_sizes(window, &WindowAxis::size));
  Value table = allocate(kInt64, {product(window_sizes(window, &WindowAxis::output)), taps});
  for (int64_t at = 0; int64_t& pixel : table.as<int64_t>()) {
    pixel = 0;
    int64_t stride = 1;
    locate_tap(window, at / taps, at % taps, [&](std::size_t axis, int64_t coordinate) {
      const int64_t size = window.axes[axis].input;
      pixel = pixel >= 0 && coordinate >= 0 && coordinate < size ? pixel + coordinate * stride : -1;
      stride *= size;
    });
    ++at;
  }
  return table;
}

void columns_to_image(Node& node, const Call& call) {
  const Dims& columns = call.input(0, 3).shape;
  Dims shape = call.integers(1);
  shape.insert(shape.begin(), {columns[0], 1});
  check_shape(shape);
  Window window = onnx::read_window(node, shape, call.integers(2));
  onnx::set_outputs(window, false);
  const int64_t taps = product(window_sizes(window, &WindowAxis::size));
  const int64_t blocks = product(window_sizes(window, &WindowAxis::output));
  require(columns[1] % taps == 0 && columns[2] == blocks, "its input does not fit its blocks");
  shape[1] = columns[1] / taps;
  const Value y = zeros(kDouble, shape);
  const std::vector<double> x = call.reals(0);
  const Value table = tap_pixels(window);
  const std::span pixels = table.as<int64_t>();
  for (int64_t row = 0; row < columns[0] * columns[1]; ++row) {
    double* image = &y.as<double>()[row / taps * product(shape, 2)];
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t pixel = pixels[block * taps + row % taps];
      if (pixel >= 0) image[pixel] += x[row * blocks + block];
    }
  }
  call.output(cast(y, call.input(0).type));
}

int64_t column_major(int64_t pixel, const Window& window) {
  int64_t result = 0;
  for (std::size_t axis = window.axes.size(); axis-- > 0; pixel /= window.axes[axis].input)
    result = result * window.axes[axis].input + pixel % window.axes[axis].input;
  return result;
}

void max_pool(Node& node, const Call& call) {
  const Dims& image = call.input(0).shape;
  const Window window = onnx::pooling_window(node, image);
  const bool by_columns = node.flag("storage_order");
  const Value y =
      allocate(kDouble, window_sizes(window, &WindowAxis::output, {image[0], image[1]}));
  const Value indices = allocate(kInt64, y.shape);
  const std::vector<double> x = call.reals(0);
  const Value table = tap_pixels(window);
  const int64_t outputs = table.shape[0];
  const int64_t taps = table.shape[1];
  const int64_t area = product(image, 2);
  parallel_for(call.threading, y.elements(), taps, [&](int64_t at, int64_t end) {
    const std::span pixels = table.as<int64_t>();
    const std::span values = y.as<double>();
    const std::span places = indices.as<int64_t>();
    for (; at < end; ++at) {
      const int64_t plane = at / outputs * area;
      int64_t best = -1;
      for (const int64_t pixel : pixels.subspan(at % outputs * taps, taps)) {
        if (pixel < 0) continue;
        if (best < 0 || x[plane + pixel] > x[plane + best] || std::isnan(x[plane + pixel]))
          best = pixel;
      }
      require(best >= 0, "a window lies wholly in the padding");
      values[at] = x[plane + best];
      places[at] = plane + (by_columns ? column_major(best, window) : best);
    }
  });
  call.output(cast(y, call.input(0).type));
  call.output(indices, 1);
}

void max_unpool(Node& node, const Call& call) {
  const Value& x = call.input(0);
  require(call.input(1).shape == x.shape, "its input and indices differ in shape");
  const Window window = onnx::read_window(node, x.shape, node.integers("kernel_shape"));
  Dims shape{x.shape[0], x.shape[1]};
  for (const WindowAxis& s : window.axes)
    shape.push_back(s.transposed_extent() - s.before - s.after);
  const Value y = zeros(x.type, call.has(2) ? call.integers(2) : shape);
  require(y.shape.size() == x.shape.size(), "its output_shape needs one size for each axis");
  const int64_t bytes = element_bytes(x.type);
  const int64_t count = y.elements();
  for (const char* from = x.data.get(); const int64_t index : call.integers(1)) {
    if (index < 0 || index >= count) refuse_index(index, count);
    std::memcpy(y.data.get() + index * bytes, from, bytes);
    from += bytes;
  }
  call.output(y);
}

/// Samples the image into columns, a block of outputs at a time, and multiplies by the filter.
class DeformableConvolution {
 public:
  DeformableConvolution(Node& node, const Call& call)
      : x_(as_reals(call.input(0))),
        groups_(node.integer("group", 1)),
        offset_groups_(node.integer("offset_group", 1)) {
    const Dims& filter = call.input(1, x_.shape.size()).shape;
    require(filter.size() > 2, "its input must have at least 3 axes");
    const Dims size(filter.begin() + 2, filter.end());
    window_ = onnx::read_window(node, x_.shape, size);
    onnx::set_outputs(window_, false);
    channels_ = x_.shape[1];
    taps_ = product(size);
    const auto per_output = [&](int64_t count) {
      return window_sizes(window_, &WindowAxis::output, {x_.shape[0], count});
    };
    require(node.integers("kernel_shape", size) == size && groups_ > 0 && offset_groups_ > 0 &&
                channels_ % groups_ == 0 && channels_ % offset_groups_ == 0 &&
                filter[0] % groups_ == 0 && filter[1] == channels_ / groups_ &&
                call.input(2).shape == per_output(offset_groups_ * taps_ * std::ssize(size)) &&
                (!call.has(3) || call.input(3).shape == Dims{filter[0]}) &&
                (!call.has(4) || call.input(4).shape == per_output(offset_groups_ * taps_)),
            "the shapes of its inputs do not fit together");
    y_ = allocate(x_.type, per_output(filter[0]));
    outputs_ = product(y_.shape, 2);
    weights_ = call.reals(1);
    offsets_ = call.reals(2);
    bias_ = call.has(3) ? call.reals(3) : std::vector<double>(filter[0]);
    if (call.has(4)) mask_ = call.reals(4);
  }

  [[nodiscard]] Value run(runtime::Threading threading) const {
    constexpr int64_t kBlock = 64;
    const int64_t blocks = (outputs_ + kBlock - 1) / kBlock;
    parallel_for(threading, x_.shape[0] * blocks, std::ssize(weights_) * kBlock,
                 [&](int64_t item, int64_t end) {
                   for (; item < end; ++item) {
                     const int64_t first = item % blocks * kBlock;
                     const Value block =
                         columns(item / blocks, first, std::min(kBlock, outputs_ - first));
                     y_.type == kFloat ? multiply<float>(block, item / blocks, first)
                                       : multiply<double>(block, item / blocks, first);
                   }
                 });
    return y_;
  }

 private:
  /// [channel, tap, output]
  [[nodiscard]] Value columns(int64_t image, int64_t first, int64_t count) const {
    Value result = allocate(x_.type, {channels_, taps_, count});
    Samples samples(window_sizes(window_, &WindowAxis::input));
    std::vector<Taps> each(window_.axes.size());
    const int64_t shared = channels_ / offset_groups_;
    for (int64_t group = 0; group < offset_groups_; ++group, samples.clear()) {
      for (int64_t at = 0; at < taps_ * count; ++at) {
        const int64_t output = first + at % count;
        const int64_t row = (image * offset_groups_ + group) * taps_ + at / count;
        locate_tap(window_, output, at / count, [&](std::size_t axis, int64_t coordinate) {
          const double offset = offsets_[(row * each.size() + axis) * outputs_ + output];
          each[axis] =
              linear_taps(static_cast<double>(coordinate) + offset, window_.axes[axis].input);
        });
        samples.add(each, mask_.empty() ? 1 : mask_[row * outputs_ + output]);
        samples.end_point();
      }
      for (int64_t c = group * shared; c < (group + 1) * shared; ++c)
        samples.read(x_, (image * channels_ + c) * product(x_.shape, 2), result, c * taps_ * count);
    }
    return result;
  }

  template <class T>
  void multiply(const Value& block, int64_t image, int64_t first) const {
    const int64_t count = block.shape[2];
    const int64_t filters = y_.shape[1];
    const int64_t depth = channels_ / groups_ * taps_;
    for (int64_t filter = 0; filter < filters; ++filter) {
      T* out = &y_.as<T>()[(image * filters + filter) * outputs_ + first];
      const T* in = &block.as<T>()[filter / (filters / groups_) * depth * count];
      std::fill_n(out, count, static_cast<T>(bias_[filter]));
      for (int64_t k = 0; k < depth; ++k, in += count) {
        const auto weight = static_cast<T>(weights_[filter * depth + k]);
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) out[i] += weight * in[i];
      }
    }
  }

  Value x_, y_;
  int64_t groups_, offset_groups_;
  int64_t channels_ = 0, taps_ = 0, outputs_ = 0;
  Window window_;
  std::vector<double> weights_, offsets_, bias_, mask_;
};

void deformable_convolution(Node& node, const Call& call) {
  call.output(cast(DeformableConvolution(node, call).run(call.threading), call.input(0).type));
}

}  // namespace

void add_patch_operators(Implementations& table) {
  table["Col2Im"] = [](Node& node) {
    return with_window(node, {"dilations", "pads", "strides"}, columns_to_image);
  };
  table["DeformConv"] = [](Node& node) {
    return with_window(node,
                       {"dilations", "group", "kernel_shape", "offset_group", "pads", "strides"},
                       deformable_convolution);
  };
  table["MaxPool"] = [](Node& node) {
    return with_window(
        node,
        {"auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "storage_order", "strides"},
        max_pool);
  };
  table["MaxUnpool"] = [](Node& node) {
    return with_window(node, {"kernel_shape", "pads", "strides"}, max_unpool);
  };
}

}  // namespace aoe::host
