// Batch, layer and RMS norm. On the CPU, PyTorch decomposes RMS norm before AOE sees it.
#include <algorithm>
#include <limits>

#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/strides.h"
#include "graph/composites.h"

namespace aoe::aten {
namespace {

using graph::OptionalValue;

/// A batch norm's input, and access to its per-channel vectors.
class BatchNormInput {
 public:
  explicit BatchNormInput(CallBuilder& builder) : input(builder.tensor("input")), b_(builder) {
    require(input.rank() >= 2);
    require(input.rank() <= (b_.on_cuda() ? 4 : 5) || is_contiguous(input),
            "its images have many axes, and are not contiguous");
    // Otherwise the strides of the results would depend on which CUDA kernel PyTorch runs.
    require(!b_.on_cuda() || same_layout(input, image()),
            "its input is neither contiguous nor channels-last");
  }

  [[nodiscard]] TensorType vector() const { return laid_out({input.shape[1]}, false); }
  [[nodiscard]] TensorType of(Name name) const { return along(b_.shaped(name, {input.shape[1]})); }
  [[nodiscard]] ValueId read(Name name) const { return b_.read(name, of(name)); }
  [[nodiscard]] OptionalValue read_if_given(Name name) const {
    return b_.has(name) ? OptionalValue(read(name)) : std::nullopt;
  }
  void result(std::size_t index, ValueId value) const {
    b_.result(index, vector(), value, along(vector()).strides);
  }
  [[nodiscard]] TensorType image() const {
    return laid_out(input.shape,
                    (b_.on_cuda() || !is_contiguous(input)) && suggests_channels_last(input));
  }

  TensorType input;

 private:
  [[nodiscard]] TensorType along(const TensorType& vector) const {
    return along_channels(vector, input.rank());
  }

  CallBuilder& b_;
};

bool is_cudnn(const CallBuilder& b) { return b.call().op.starts_with("aten.cudnn_"); }

/// A `functional` batch norm returns the new running statistics. The others update them in place.
void batch_norm(CallBuilder& b, bool functional) {
  const BatchNormInput c(b);
  Graph& g = b.part();
  const ValueId x = b.read("input", c.input);
  const graph::Affine affine{c.read_if_given("weight"), c.read_if_given("bias")};
  const ValueId eps = b.scalar(b.either("eps", "epsilon"));
  // cuDNN reserves memory only for an activation that is fused with the norm.
  if (is_cudnn(b)) b.declare(3, graph::contiguous({0}, graph::DType::Uint8));
  if (!b.has("training") || !b.flag("training")) {
    require(!b.on_cuda() || is_cudnn(b), "on CUDA it also returns statistics in evaluation mode");
    const graph::RunningStats running{c.read("running_mean"), c.read("running_var")};
    b.result(0, c.image(), graph::batch_norm_inference(g, x, affine, running, eps));
    b.declare(1, laid_out({0}, false));
    b.declare(2, laid_out({0}, false));
    return;
  }
  require(c.input.elements() > c.input.shape[1], "it has only one value for each channel");
  const graph::Normalized batch = graph::batch_norm(g, x, affine, eps);
  b.result(0, c.image(), batch.y);
  c.result(1, batch.moments.mean);
  c.result(2, batch.moments.rstd);
  if (!b.has("running_mean") && !b.has("running_var")) return;
  const graph::RunningStats before{c.read("running_mean"), c.read("running_var")};
  const auto after = graph::update_running_stats(
      g, batch, before, b.scalar(b.either("momentum", "exponential_average_factor")));
  if (functional) {
    c.result(3, after.mean);
    c.result(4, after.variance);
    return;
  }
  b.update("running_mean", after.mean, c.of("running_mean").strides);
  b.update("running_var", after.variance, c.of("running_var").strides);
}

void batch_norm_backward(CallBuilder& b) {
  const BatchNormInput c(b);
  const Dims mask = is_cudnn(b) ? Dims{1, 1, 1} : b.output_mask(3);
  require(mask[0] != 0 || b.in_graph(), "its input needs no gradient");
  const Name given = b.either("grad_out", "grad_output");
  const TensorType gradient = b.shaped(given, c.input.shape);
  require(!b.on_cuda() || same_layout(gradient, c.input),
          "its input and its gradient have different layouts");
  Graph& g = b.part();
  const ValueId dy = b.read(given, gradient);
  const ValueId x = b.read("input", c.input);
  const OptionalValue weight = c.read_if_given("weight");
  const graph::BatchNormGradients gradients =
      is_cudnn(b) || b.flag("train")
          ? graph::batch_norm_backward(
                g, dy, x, weight,
                {c.read("save_mean"), c.read(b.either("save_invstd", "save_var"))})
          : graph::batch_norm_inference_backward(
                g, dy, x, weight, {c.read("running_mean"), c.read("running_var")}, b.scalar("eps"));
  if (mask[0] != 0) b.result(0, c.image(), gradients.x);
  if (mask[1] != 0) c.result(1, gradients.affine.weight);
  if (mask[2] != 0) c.result(2, gradients.affine.bias);
}

/// A layer or RMS norm's input, and the axes that it normalises.
struct LayerNormInput {
  explicit LayerNormInput(const CallBuilder& b)
      : input(b.tensor("input")), normalized(b.integers("normalized_shape")), rows(input.shape) {
    require(!normalized.empty() && normalized.size() <= input.rank() &&
            std::equal(normalized.rbegin(), normalized.rend(), input.shape.rbegin()));
    axes = axis_range(input.rank() - normalized.size(), input.rank());
    std::fill_n(rows.rbegin(), axes.size(), 1);
    for (const Name name : {"weight", "bias"}) {
      if (b.has(name)) static_cast<void>(b.shaped(name, normalized));
    }
  }

  [[nodiscard]] OptionalValue read_if_given(CallBuilder& b, Name name) const {
    if (!b.has(name)) return std::nullopt;
    return b.read(name, with_rank(b.tensor(name), input.rank()));
  }

  TensorType input;
  Dims normalized;
  Dims rows;  ///< The shape of its statistics.
  Dims axes;
};

void layer_norm(CallBuilder& b) {
  const LayerNormInput l(b);
  Graph& g = b.part();
  const ValueId x = b.read("input", l.input);
  const graph::Affine affine{l.read_if_given(b, "weight"), l.read_if_given(b, "bias")};
  const graph::Normalized norm = graph::layer_norm(g, x, l.axes, affine, b.scalar("eps"));
  b.result(0, laid_out(l.input.shape, false), norm.y);
  b.result(1, laid_out(l.rows, false), norm.moments.mean);
  b.result(2, laid_out(l.rows, false), norm.moments.rstd);
}

void layer_norm_backward(CallBuilder& b) {
  const LayerNormInput l(b);
  const Dims mask = b.output_mask(3);
  require((mask[1] == 0 || b.has("weight")) && (mask[2] == 0 || b.has("bias")));
  const auto add_part = [&](auto build) {
    Graph& g = b.part();
    const ValueId dy = b.read("grad_out", b.shaped("grad_out", l.input.shape));
    const ValueId x = b.read("input", l.input);
    build(g, dy, x,
          graph::Moments{b.read("mean", b.shaped("mean", l.rows)),
                         b.read("rstd", b.shaped("rstd", l.rows))});
  };
  if (mask[0] != 0) {
    add_part([&](Graph& g, ValueId dy, ValueId x, const graph::Moments& moments) {
      const OptionalValue weight = l.read_if_given(b, "weight");
      b.result(0, laid_out(l.input.shape, false),
               graph::layer_norm_backward(g, dy, x, l.axes, weight, moments));
    });
  }
  if (mask[1] == 0 && mask[2] == 0) return;
  add_part([&](Graph& g, ValueId dy, ValueId x, const graph::Moments& moments) {
    const auto gradients = graph::layer_norm_affine_backward(g, dy, x, l.axes, moments);
    const TensorType type = laid_out(l.normalized, false);
    const Dims strides = with_rank(type, l.input.rank()).strides;
    if (mask[1] != 0) b.result(1, type, gradients.weight, strides);
    if (mask[2] != 0) b.result(2, type, gradients.bias, strides);
  });
}

void rms_norm(CallBuilder& b) {
  const LayerNormInput l(b);
  Graph& g = b.part();
  const ValueId x = b.read("input", l.input);
  const OptionalValue weight = l.read_if_given(b, "weight");
  const ValueId eps =
      b.has("eps") ? b.scalar("eps") : g.constant(std::numeric_limits<float>::epsilon());
  const graph::RmsNormalized norm = graph::rms_norm(g, x, l.axes, weight, eps);
  b.result(0, laid_out(l.input.shape, false), norm.y);
  b.result(1, laid_out(l.rows, false), norm.rstd);
}

void rms_norm_backward(CallBuilder& b) {
  const LayerNormInput l(b);
  const Dims mask = b.output_mask(2);
  require(mask[1] == 0 || b.has("weight"));
  for (std::size_t index = 0; index < 2; ++index) {
    if (mask[index] == 0) continue;
    Graph& g = b.part();
    const ValueId dy = b.read("grad_out", b.shaped("grad_out", l.input.shape));
    const ValueId x = b.read("input", l.input);
    const ValueId rstd = b.read("rstd", b.shaped("rstd", l.rows));
    const TensorType type = laid_out(index == 0 ? l.input.shape : l.normalized, false);
    const ValueId gradient =
        index == 0 ? graph::rms_norm_backward(g, dy, x, l.axes, l.read_if_given(b, "weight"), rstd)
                   : graph::rms_norm_weight_backward(g, dy, x, l.axes, rstd);
    b.result(index, type, gradient, with_rank(type, l.input.rank()).strides);
  }
}

}  // namespace

void add_norm_rules(Rules& rules) {
  rules["aten.native_batch_norm.default"] = [](CallBuilder& b) { batch_norm(b, false); };
  rules["aten.native_batch_norm_backward.default"] = batch_norm_backward;
  rules["aten.native_layer_norm.default"] = layer_norm;
  rules["aten.native_layer_norm_backward.default"] = layer_norm_backward;
  // Only CUDA has these. cuDNN's `save_var` holds 1 / standard deviation, despite its name.
  rules["aten.cudnn_batch_norm.default"] = rules["aten.native_batch_norm.default"];
  rules["aten.cudnn_batch_norm_backward.default"] = batch_norm_backward;
  rules["aten._fused_rms_norm.default"] = rms_norm;
  rules["aten._fused_rms_norm_backward.default"] = rms_norm_backward;
}

void add_graph_norm_rules(Rules& rules) {
  for (const char* form : {".default", ".no_stats", "_no_training.default"}) {
    rules[std::string("aten._native_batch_norm_legit") + form] =
        rules["aten.native_batch_norm.default"];
  }
  rules["aten._native_batch_norm_legit_functional.default"] = [](CallBuilder& b) {
    batch_norm(b, true);
  };
}

}  // namespace aoe::aten
