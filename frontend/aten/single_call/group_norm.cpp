// Group norm, and so instance norm, which has a group for each channel.
//
// A single call is one chain over [batch, group, channel, pixel]. In a graph, images are
// channels-last, and a group's few channels would not fill a vector. There, a chain over the image
// sums each channel, and small chains combine the channels of each group.
#include <utility>

#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/strides.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::aten {
namespace {

using graph::OptionalValue;

struct GroupNormInput {
  explicit GroupNormInput(const CallBuilder& b)
      : input(b.tensor("input")), groups(b.integer("group")) {
    require(!b.on_cuda(), "AOE has no kernel for it");
    require(input.rank() >= 2 && groups > 0 && input.shape[1] % groups == 0);
    images = input.shape[0];
    channels = input.shape[1];
    pixels = input.elements() / images / channels;
    require(b.integer("N") == images && b.integer("C") == channels && b.integer("HxW") == pixels);
    channels_last = suggests_channels_last(input);
    require(same_layout(input, image()), "its input is neither contiguous nor channels-last");
  }

  [[nodiscard]] TensorType image() const { return laid_out(input.shape, channels_last); }
  [[nodiscard]] TensorType vector() const { return laid_out({channels}, false); }
  [[nodiscard]] TensorType statistics() const { return laid_out({images, groups}, false); }

  /// The input, or its gradient, as [batch, group, channel, pixel].
  [[nodiscard]] TensorType grouped_image(bool interleaved) const {
    const std::int64_t each = channels / groups;
    const std::int64_t channel = interleaved ? 1 : pixels;
    return {DType::Float32,
            {images, groups, each, pixels},
            {channels * pixels, each * channel, channel, interleaved ? channels : 1}};
  }
  [[nodiscard]] TensorType grouped_image() const { return grouped_image(channels_last); }
  [[nodiscard]] TensorType grouped_vector() const {
    return laid_out({1, groups, channels / groups, 1}, false);
  }
  [[nodiscard]] TensorType grouped_statistics() const {
    return laid_out({images, groups, 1, 1}, false);
  }

  /// Reads an argument that is laid out like `type`, with the shape and strides of `seen`.
  static OptionalValue read(CallBuilder& b, Name name, const TensorType& type,
                            const TensorType& seen) {
    if (!b.has(name)) return std::nullopt;
    require(same_layout(b.shaped(name, type.shape), type), "a tensor has an unusual layout");
    return b.read(name, seen);
  }

  TensorType input;
  std::int64_t groups;
  std::int64_t images = 0;
  std::int64_t channels = 0;
  std::int64_t pixels = 0;
  bool channels_last = false;
};

void group_norm_as_chain(CallBuilder& b, const GroupNormInput& n) {
  Graph& g = b.part();
  const ValueId x = b.read("input", n.grouped_image());
  const graph::Affine affine{GroupNormInput::read(b, "weight", n.vector(), n.grouped_vector()),
                             GroupNormInput::read(b, "bias", n.vector(), n.grouped_vector())};
  const graph::Normalized norm = graph::layer_norm(g, x, {2, 3}, affine, b.scalar("eps"));
  b.result(0, n.image(), norm.y, n.grouped_image().strides);
  b.result(1, n.statistics(), norm.moments.mean, n.grouped_statistics().strides);
  b.result(2, n.statistics(), norm.moments.rstd, n.grouped_statistics().strides);
}

void group_norm_backward_as_chains(CallBuilder& b, const GroupNormInput& n, const Dims& mask) {
  for (const bool of_input : {true, false}) {
    if ((of_input ? mask[0] : mask[1] + mask[2]) == 0) continue;
    Graph& g = b.part();
    const bool interleaved = suggests_channels_last(b.shaped("grad_out", n.input.shape));
    const ValueId dy = GroupNormInput::read(b, "grad_out", laid_out(n.input.shape, interleaved),
                                            n.grouped_image(interleaved))
                           .value();
    const ValueId x = b.read("input", n.grouped_image());
    const graph::Moments moments{
        GroupNormInput::read(b, "mean", n.statistics(), n.grouped_statistics()).value(),
        GroupNormInput::read(b, "rstd", n.statistics(), n.grouped_statistics()).value()};
    if (of_input) {
      const OptionalValue weight =
          GroupNormInput::read(b, "weight", n.vector(), n.grouped_vector());
      b.result(0, n.image(), graph::layer_norm_backward(g, dy, x, {2, 3}, weight, moments),
               n.grouped_image().strides);
      continue;
    }
    const auto gradients = graph::layer_norm_affine_backward(g, dy, x, {1, 2}, moments);
    if (mask[1] != 0) b.result(1, n.vector(), gradients.weight, n.grouped_vector().strides);
    if (mask[2] != 0) b.result(2, n.vector(), gradients.bias, n.grouped_vector().strides);
  }
}

/// Builds the form for graphs. Its small values are *grouped*: [batch, group, channel]. If each
/// group has one channel they have the image's rank, so that all the work is one chain.
class ChannelwiseNorm {
 public:
  ChannelwiseNorm(CallBuilder& b, const GroupNormInput& n)
      : b_(b),
        n_(n),
        g_(b.part()),
        x_(b.read("input", n.input)),
        pixel_axes_(axis_range(2, n.input.rank())),
        weight_(GroupNormInput::read(b, "weight", n.vector(), grouped_type(1, each()))) {}

  void forward() {
    const ValueId channel_mean = graph::mean(g_, x_, pixel_axes_);
    const ValueId deviation = apply(Opcode::Sub, x_, channel_mean);
    ValueId variance =
        grouped(graph::mean(g_, apply(Opcode::Mul, deviation, deviation), pixel_axes_));
    ValueId mean = grouped(channel_mean);
    ValueId centred = deviation;
    if (each() > 1) {
      const ValueId means = std::exchange(mean, group_mean(mean));
      const ValueId gap = apply(Opcode::Sub, means, mean);
      variance = group_mean(apply(Opcode::Add, variance, apply(Opcode::Mul, gap, gap)));
      centred = apply(Opcode::Sub, x_, spread(mean));
    }
    const ValueId rstd = g_.add(Opcode::Rsqrt, {apply(Opcode::Add, variance, b_.scalar("eps"))});
    ValueId y = apply(Opcode::Mul, centred, spread(weighted(rstd)));
    const TensorType biases = along_channels(n_.vector(), n_.input.rank());
    if (const OptionalValue bias = GroupNormInput::read(b_, "bias", n_.vector(), biases))
      y = apply(Opcode::Add, y, *bias);
    b_.result(0, n_.image(), y);
    small_result(1, n_.statistics(), mean);
    small_result(2, n_.statistics(), rstd);
  }

  void backward(const Dims& mask) {
    const TensorType statistics = grouped_type(n_.images, 1);
    const ValueId dy = b_.read("grad_out", b_.shaped("grad_out", n_.input.shape));
    const ValueId mean = GroupNormInput::read(b_, "mean", n_.statistics(), statistics).value();
    const ValueId rstd = GroupNormInput::read(b_, "rstd", n_.statistics(), statistics).value();
    const ValueId centred = apply(Opcode::Sub, x_, spread(mean));
    const ValueId total = grouped(graph::sum(g_, dy, pixel_axes_));
    const ValueId projection = apply(
        Opcode::Mul, grouped(graph::sum(g_, apply(Opcode::Mul, dy, centred), pixel_axes_)), rstd);
    if (mask[1] != 0) small_result(1, n_.vector(), graph::sum(g_, projection, {0}));
    if (mask[2] != 0) small_result(2, n_.vector(), graph::sum(g_, total, {0}));
    if (mask[0] == 0) return;
    const auto mean_of = [&](ValueId sums) {
      const ValueId count = g_.constant(static_cast<double>(n_.pixels));
      return apply(Opcode::Mul, apply(Opcode::Div, group_mean(weighted(sums)), count), rstd);
    };
    const ValueId slope = spread(apply(Opcode::Mul, mean_of(projection), rstd));
    const ValueId demeaned =
        apply(Opcode::Sub, apply(Opcode::Mul, dy, spread(weighted(rstd))), spread(mean_of(total)));
    b_.result(0, n_.image(), apply(Opcode::Sub, demeaned, apply(Opcode::Mul, centred, slope)));
  }

 private:
  [[nodiscard]] std::int64_t each() const { return n_.channels / n_.groups; }
  [[nodiscard]] TensorType grouped_type(std::int64_t images, std::int64_t channels) const {
    Dims shape{images, n_.groups, channels};
    if (each() == 1) shape.resize(n_.input.rank(), 1);
    return laid_out(shape, false);
  }

  ValueId apply(Opcode op, ValueId a, ValueId b) { return g_.add(op, {a, b}); }
  ValueId weighted(ValueId x) { return weight_ ? apply(Opcode::Mul, x, *weight_) : x; }
  ValueId group_mean(ValueId x) { return each() > 1 ? graph::mean(g_, x, {2}) : x; }
  ValueId grouped(ValueId x) {
    return graph::reshape(g_, x, grouped_type(n_.images, each()).shape);
  }
  /// Gives a grouped value the image's rank, and an element for each channel.
  ValueId spread(ValueId x) {
    const TensorType type = grouped_type(n_.images, each());
    if (g_.type(x).shape != type.shape) x = g_.add(Opcode::Copy, {x}, {}, {type})[0];
    Dims shape{n_.images, n_.channels};
    shape.resize(n_.input.rank(), 1);
    return graph::reshape(g_, x, shape);
  }
  void small_result(std::size_t index, const TensorType& type, ValueId value) {
    b_.result(index, type, value, graph::contiguous(g_.type(value).shape).strides);
  }

  CallBuilder& b_;
  const GroupNormInput& n_;
  Graph& g_;
  ValueId x_;
  Dims pixel_axes_;
  OptionalValue weight_;
};

}  // namespace

void add_group_norm_rules(Rules& rules) {
  rules["aten.native_group_norm.default"] = [](CallBuilder& b) {
    const GroupNormInput n(b);
    if (b.in_graph() && n.pixels > 1) return ChannelwiseNorm(b, n).forward();
    group_norm_as_chain(b, n);
  };
  rules["aten.native_group_norm_backward.default"] = [](CallBuilder& b) {
    const GroupNormInput n(b);
    const Dims mask = b.output_mask(3);
    require(b.is_tensor("grad_out") && b.is_tensor("mean") && b.is_tensor("rstd"));
    if (mask == Dims{0, 0, 0}) return;
    if (b.in_graph() && n.pixels > 1) return ChannelwiseNorm(b, n).backward(mask);
    group_norm_backward_as_chains(b, n, mask);
  };
}

}  // namespace aoe::aten
