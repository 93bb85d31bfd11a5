// Builders for softmax, the norms and the losses, as chains of pointwise operators and reductions.
//
// Every operand has the rank of `x`, or rank 0: the weight of a batch norm over NCHW is [1, c, 1,
// 1]. Reduced axes are kept with size 1. `eps` and `momentum` are values, so that they can be
// run-time scalars. A builder adds one chain, unless it says otherwise, and marks no outputs.
// Results that the caller leaves unused cost nothing in a kernel.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace aoe::graph {

using OptionalValue = std::optional<ValueId>;

/// Adds a pointwise operator whose result has the given dtype.
ValueId typed_pointwise(Graph& graph, Opcode op, std::vector<ValueId> operands, DType dtype);
/// Adds nothing if `x` has that dtype.
ValueId cast(Graph& graph, ValueId x, DType dtype);
ValueId take(Graph& graph, ValueId x, ValueId indices, std::int64_t axis);
/// `seed` is an int64 tensor of one element, and of any rank.
ValueId uniform(Graph& graph, ValueId seed, const Dims& shape);

ValueId sum(Graph& graph, ValueId x, const Dims& axes);
ValueId mean(Graph& graph, ValueId x, const Dims& axes);

ValueId softmax(Graph& graph, ValueId x, std::int64_t axis);
ValueId log_softmax(Graph& graph, ValueId x, std::int64_t axis);
/// `y` is the forward result.
ValueId softmax_backward(Graph& graph, ValueId dy, ValueId y, std::int64_t axis);
ValueId log_softmax_backward(Graph& graph, ValueId dy, ValueId y, std::int64_t axis);

struct Affine {
  OptionalValue weight;
  OptionalValue bias;
};

/// What a norm saves for its gradient. `rstd` is 1 / sqrt(variance + eps).
struct Moments {
  ValueId mean;
  ValueId rstd;
};

struct RunningStats {
  ValueId mean;
  ValueId variance;
};

struct Normalized {
  ValueId y;
  Moments moments;
  ValueId variance;  ///< Biased.
};

struct AffineGradients {
  ValueId weight;
  ValueId bias;
};

struct BatchNormGradients {
  ValueId x;
  AffineGradients affine;
};

/// Training mode: normalises over every axis but 1, with the statistics of the batch.
Normalized batch_norm(Graph& graph, ValueId x, const Affine& affine, ValueId eps);
/// The running statistics after that batch. The nodes become part of the batch norm's chain.
RunningStats update_running_stats(Graph& graph, const Normalized& batch,
                                  const RunningStats& running, ValueId momentum);
ValueId batch_norm_inference(Graph& graph, ValueId x, const Affine& affine,
                             const RunningStats& running, ValueId eps);
BatchNormGradients batch_norm_backward(Graph& graph, ValueId dy, ValueId x, OptionalValue weight,
                                       const Moments& moments);
BatchNormGradients batch_norm_inference_backward(Graph& graph, ValueId dy, ValueId x,
                                                 OptionalValue weight, const RunningStats& running,
                                                 ValueId eps);

Normalized layer_norm(Graph& graph, ValueId x, const Dims& axes, const Affine& affine, ValueId eps);
/// The gradient of `x`.
ValueId layer_norm_backward(Graph& graph, ValueId dy, ValueId x, const Dims& axes,
                            OptionalValue weight, const Moments& moments);
/// `axes` are the normalized ones. This reduces the others, so it is a chain of its own.
AffineGradients layer_norm_affine_backward(Graph& graph, ValueId dy, ValueId x, const Dims& axes,
                                           const Moments& moments);

struct RmsNormalized {
  ValueId y;
  ValueId rstd;
};

RmsNormalized rms_norm(Graph& graph, ValueId x, const Dims& axes, OptionalValue weight,
                       ValueId eps);
ValueId rms_norm_backward(Graph& graph, ValueId dy, ValueId x, const Dims& axes,
                          OptionalValue weight, ValueId rstd);
/// A chain of its own, like `layer_norm_affine_backward`.
ValueId rms_norm_weight_backward(Graph& graph, ValueId dy, ValueId x, const Dims& axes,
                                 ValueId rstd);

/// In the order of PyTorch's `reduction` argument.
enum class LossReduction : std::uint8_t { None, Mean, Sum };

/// The classes lie along axis 1. A target that is neither a class nor ignored makes the loss NaN.
struct LossTargets {
  ValueId classes;       ///< int64, with size 1 along axis 1.
  OptionalValue weight;  ///< One weight for each class.
  std::int64_t ignore_index = -100;
  LossReduction reduction = LossReduction::Mean;
};

struct Loss {
  ValueId loss;
  ValueId total_weight;  ///< The summed weight of the targets in each element of `loss`.
};

Loss nll_loss(Graph& graph, ValueId log_probabilities, const LossTargets& targets);
/// `shape` is that of the log-probabilities. Only a mean reads `total_weight`.
ValueId nll_loss_backward(Graph& graph, ValueId dloss, const Dims& shape,
                          const LossTargets& targets, OptionalValue total_weight);

}  // namespace aoe::graph
