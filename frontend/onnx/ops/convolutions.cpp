// Convolutions, their transposes and ConvInteger, in one to three dimensions.
#include <fmt/format.h>

#include <algorithm>

#include "frontend/onnx/node_context.h"
#include "frontend/onnx/ops/quantized_operands.h"
#include "frontend/onnx/ops/window.h"

namespace aoe::onnx {
namespace {

/// Limits the graph's size, because `lower_volumes` makes a node of each plane of a 3-D filter.
constexpr std::int64_t kMaxFilterDepth = 64;

enum class ConvKind : std::uint8_t { Plain, Transposed, Integer };

class ConvConverter {
 public:
  ConvConverter(NodeContext& op, ConvKind kind)
      : op_(op),
        b_(op.builder),
        transposed_(kind == ConvKind::Transposed),
        integer_(kind == ConvKind::Integer),
        groups_(op.integer("group", 1)) {
    const Dims image = b_.shape(integer_ ? byte_input(op, 0) : op.float_input(0));
    const Dims filter = b_.shape(integer_ ? byte_input(op, 1) : op.float_input(1));
    require(image.size() >= 3 && image.size() <= 5, "it must have 1, 2 or 3 spatial axes");
    require(filter.size() == image.size() && groups_ > 0 && groups_ <= image[1] &&
                image[1] % groups_ == 0 && filter[0] % groups_ == 0 && product(filter) > 0 &&
                (transposed_ ? filter[0] == image[1] : filter[1] == image[1] / groups_),
            fmt::format("a {} filter in {} group(s) does not fit an input of shape {}",
                        graph::shape_text(filter), groups_, graph::shape_text(image)));
    const Dims size(filter.begin() + 2, filter.end());
    require(op.integers("kernel_shape", size) == size, "its kernel_shape is not its filter's");
    require(size.size() < 3 || size[0] <= kMaxFilterDepth,
            fmt::format("its filter is more than {} deep", kMaxFilterDepth));
    window_ = read_window(op, image, size);
    channels_ = transposed_ ? filter[1] * groups_ : filter[0];
    if (integer_) read_zero_points();
    if (transposed_) {
      set_transposed_outputs();
    } else {
      set_outputs(window_, false);
    }
  }

  void run() {
    const ValueId x = op_.input(0);
    const ValueId w = op_.input(1);
    const std::size_t rank = b_.rank(x);
    ValueId y = 0;
    if (rank == 3) {
      window_.axes.insert(window_.axes.begin(), WindowAxis{});
      const ValueId image = unsqueeze(b_, x, {2});
      y = convolve(image, unsqueeze(b_, w, {2}));
    } else {
      y = convolve(x, w);
    }
    if (!integer_ && op_.has(2)) {
      require(b_.shape(op_.float_input(2)) == Dims{channels_},
              "its bias must have one number for each output channel");
      y = b_.map(Opcode::Add, {y, b_.along(op_.input(2), 1, b_.rank(y))});
    }
    op_.output(rank == 3 ? squeeze(b_, y, {2}) : y);
  }

 private:
  void read_zero_points() {
    zero_points_ = {zero_point_input(op_, 2, op_.input(0))};
    if (!op_.has(3)) return;
    const ValueId zero = zero_point_input(op_, 3, op_.input(1), 0);
    zero_points_.push_back(
        b_.rank(zero) == 0 ? zero
                           : b_.along(zero, 1, std::max<std::size_t>(b_.rank(op_.input(0)), 4)));
  }

  /// Computes the pads and output sizes of a transposed convolution. Its pads crop the output, and
  /// a negative pad extends it.
  void set_transposed_outputs() {
    const std::size_t count = window_.axes.size();
    const Dims extra = window_list(op_, "output_padding", count, 0);
    std::optional<Dims> wanted;
    if (op_.has("output_shape")) {
      const Dims given = op_.integers("output_shape");
      require(given.size() == count || given.size() == count + 2,
              "its output_shape needs one size for each spatial axis");
      wanted = Dims(given.end() - std::ssize(extra), given.end());
      graph::contiguous(*wanted);
    }
    for (std::size_t i = 0; i < count; ++i) {
      WindowAxis& s = window_.axes[i];
      const std::int64_t full = s.transposed_extent() + extra[i];
      if (wanted || window_.pads_automatically()) {
        const std::int64_t total = full - (wanted ? (*wanted)[i] : s.input * s.stride);
        window_.split_padding(s, total);
      }
      s.output = full - s.before - s.after;
      require(s.output > 0 && s.output > -s.before, "its pads leave no output");
    }
  }

  ValueId convolve(ValueId x, ValueId w) {
    std::vector<WindowAxis> axes = window_.axes;
    Dims lead;
    Dims shape{b_.shape(x)[0], channels_};
    for (WindowAxis& s : axes) {
      lead.push_back(std::max<std::int64_t>(-s.before, 0));
      s.before += lead.back();
      shape.push_back(s.output - lead.back());
    }
    const graph::Attributes attributes = frontend::conv_attributes(axes, groups_);
    const auto type = graph::contiguous(shape, integer_ ? DType::Int32 : DType::Float32);
    if (integer_) {
      std::vector operands{x, w};
      operands.insert(operands.end(), zero_points_.begin(), zero_points_.end());
      return b_.graph.add(Opcode::IntegerConv, operands, attributes, {type})[0];
    }
    ValueId y = b_.graph.add(transposed_ ? Opcode::ConvInputGrad : Opcode::Conv, {x, w}, attributes,
                             {type})[0];
    for (std::size_t i = 0; i < axes.size(); ++i) y = pad(b_, y, 2 + i, lead[i], 0, b_.number(0));
    return y;
  }

  NodeContext& op_;
  ModelBuilder& b_;
  bool transposed_;
  bool integer_;
  std::int64_t groups_;
  std::int64_t channels_ = 0;
  Window window_;
  std::vector<ValueId> zero_points_;
};

}  // namespace

void add_convolution_rules(Rules& rules) {
  rules["Conv"] = {[](NodeContext& op) { ConvConverter(op, ConvKind::Plain).run(); }};
  rules["ConvInteger"] = {[](NodeContext& op) { ConvConverter(op, ConvKind::Integer).run(); }};
  rules["ConvTranspose"] = {[](NodeContext& op) { ConvConverter(op, ConvKind::Transposed).run(); }};
}

}  // namespace aoe::onnx
