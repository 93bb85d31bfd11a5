// Convolutions and their transposes, in one to three dimensions.
#include <fmt/format.h>

#include <algorithm>

#include "frontend/onnx/ops/layout.h"
#include "frontend/onnx/ops/window.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

/// A 3-D filter takes a node for each of its planes.
constexpr std::int64_t kMaxFilterDepth = 64;

class Convolver {
 public:
  Convolver(Op& op, bool transposed)
      : op_(op), d_(op.draft), transposed_(transposed), groups_(op.integer("group", 1)) {
    const Dims image = d_.shape(op.float_input(0));
    const Dims filter = d_.shape(op.float_input(1));
    require(image.size() >= 3 && image.size() <= 5, "it must have 1, 2 or 3 spatial axes");
    require(filter.size() == image.size() && groups_ > 0 && groups_ <= image[1] &&
                image[1] % groups_ == 0 && filter[0] % groups_ == 0 && product(filter) > 0 &&
                (transposed ? filter[0] == image[1] : filter[1] == image[1] / groups_),
            fmt::format("a {} filter in {} group(s) does not fit an input of shape {}",
                        graph::shape_text(filter), groups_, graph::shape_text(image)));
    const Dims size(filter.begin() + 2, filter.end());
    require(op.integers("kernel_shape", size) == size, "its kernel_shape is not its filter's");
    window_ = read_window(op, image, size);
    channels_ = transposed ? filter[1] * groups_ : filter[0];
    if (transposed) {
      slide_backward();
    } else {
      slide_forward(window_, false);
    }
  }

  void run() {
    const ValueId x = op_.input(0);
    const ValueId w = op_.input(1);
    const std::size_t rank = d_.rank(x);
    ValueId y = 0;
    if (rank == 3) {
      window_.axes.insert(window_.axes.begin(), Slide{});
      const ValueId image = with_axes(d_, x, {2});
      y = planar(image, with_axes(d_, w, {2}));
    } else {
      y = rank == 4 ? planar(x, w) : volume(x, w);
    }
    if (op_.has(2)) {
      require(d_.shape(op_.float_input(2)) == Dims{channels_},
              "its bias must have one number for each output channel");
      y = d_.map(Opcode::Add, {y, d_.along(op_.input(2), 1, d_.rank(y))});
    }
    op_.output(rank == 3 ? without_axes(d_, y, {2}) : y);
  }

 private:
  /// Here the pads crop the output, and a negative one extends it.
  void slide_backward() {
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
      Slide& s = window_.axes[i];
      const std::int64_t full = (s.input - 1) * s.stride + s.reach() + extra[i];
      if (wanted || window_.pads_itself()) {
        const std::int64_t total = full - (wanted ? (*wanted)[i] : s.input * s.stride);
        window_.share_padding(s, total);
      }
      s.output = full - s.before - s.after;
      require(s.output > 0 && s.output > -s.before, "its pads leave no output");
    }
  }

  /// Over the window's last two axes.
  ValueId planar(ValueId x, ValueId w) {
    std::vector<Slide> plane(window_.axes.end() - 2, window_.axes.end());
    Dims lead;
    for (Slide& s : plane) {
      lead.push_back(std::max<std::int64_t>(-s.before, 0));
      s.before += lead.back();
      s.output -= lead.back();
    }
    graph::Attributes attributes = window_attributes(plane[0], plane[1]);
    attributes["groups"] = Dims{groups_};
    const auto type =
        graph::contiguous({d_.shape(x)[0], channels_, plane[0].output, plane[1].output});
    ValueId y = d_.graph.add(transposed_ ? Opcode::ConvInputGrad : Opcode::Conv, {x, w}, attributes,
                             {type})[0];
    for (std::size_t i = 0; i < 2; ++i) y = padded(d_, y, 2 + i, lead[i], 0, d_.number(0));
    return y;
  }

  /// The sum over the filter's planes of 2-D convolutions, whose batch includes the depth. A
  /// transposed one reads its input spread out by the stride, and the planes in reverse.
  ValueId volume(ValueId x, ValueId w) {
    Slide depth = window_.axes.front();
    require(depth.size <= kMaxFilterDepth,
            fmt::format("its filter is more than {} deep", kMaxFilterDepth));
    const Dims shape = d_.shape(x);
    const ValueId zero = d_.number(0);
    x = graph::permute(d_.graph, x, {0, 2, 1, 3, 4});
    if (transposed_) {
      x = padded(d_, with_axes(d_, x, {2}), 2, 0, depth.stride - 1, zero);
      x = d_.reshape(x, {shape[0], shape[2] * depth.stride, shape[1], shape[3], shape[4]});
      depth.before = depth.reach() - 1 - depth.before;
      depth.after = std::max<std::int64_t>(
          depth.output + depth.reach() - 1 - depth.before - d_.shape(x)[1], 0);
      depth.stride = 1;
    }
    const std::int64_t skipped = std::max<std::int64_t>(-depth.before, 0);
    x = padded(d_, x, 1, depth.before + skipped, depth.after, zero);
    ValueId sum = 0;
    for (std::int64_t i = 0; i < depth.size; ++i) {
      const ValueId planes =
          graph::slice(d_.graph, x, 1, skipped + i * depth.dilation, depth.output, depth.stride);
      const ValueId batch =
          d_.reshape(planes, {shape[0] * depth.output, shape[1], shape[3], shape[4]});
      const ValueId filter = d_.select(w, 2, {transposed_ ? depth.size - 1 - i : i});
      const ValueId y = planar(batch, without_axes(d_, filter, {2}));
      sum = i == 0 ? y : d_.map(Opcode::Add, {sum, y});
    }
    const Dims flat = d_.shape(sum);
    return graph::permute(d_.graph,
                          d_.reshape(sum, {shape[0], depth.output, flat[1], flat[2], flat[3]}),
                          {0, 2, 1, 3, 4});
  }

  Op& op_;
  Draft& d_;
  bool transposed_;
  std::int64_t groups_;
  std::int64_t channels_ = 0;
  Window window_;
};

}  // namespace

void add_convolution_rules(Rules& rules) {
  rules["Conv"] = {[](Op& op) { Convolver(op, false).run(); }};
  rules["ConvTranspose"] = {[](Op& op) { Convolver(op, true).run(); }};
}

}  // namespace aoe::onnx
