// NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss.
#include <cmath>

#include "runtime/host/implementation.h"

namespace aoe::host {
namespace {

void take_log_softmax(std::vector<double>& scores, const AroundAxis& around) {
  for (int64_t line = 0; line < around.outer * around.inner && around.size > 0; ++line) {
    double* first = &scores[line / around.inner * around.size * around.inner + line % around.inner];
    const auto at = [&](int64_t k) -> double& { return first[k * around.inner]; };
    int64_t best = 0;
    for (int64_t k = 1; k < around.size; ++k) best = at(k) > at(best) ? k : best;
    const double most = at(best);
    // The greatest term is 1. Leaving it to log1p keeps small losses accurate.
    double others = 0;
    for (int64_t k = 0; k < around.size; ++k) others += k == best ? 0 : std::exp(at(k) - most);
    const double shift = std::log1p(others);
    for (int64_t k = 0; k < around.size; ++k) at(k) = at(k) - most - shift;
  }
}

template <bool kSoftmax>
Compute loss(Node& node) {
  const std::optional<int64_t> ignored =
      node.has("ignore_index") ? std::optional(node.integer("ignore_index")) : std::nullopt;
  return [=, reduction = node.choice("reduction", {"mean", "sum", "none"})](const Call& call) {
    const Value& x = call.input(0);
    require(x.shape.size() >= 2, "its input must have at least 2 axes");
    Dims shape = x.shape;
    shape.erase(shape.begin() + 1);
    require(call.input(1).shape == shape, "it needs one target for each sample");
    const AroundAxis around(x.shape, 1);
    const std::vector<double> weights =
        call.has(2) ? call.reals(2) : std::vector<double>(around.size, 1);
    require(std::ssize(weights) == around.size, "it needs one weight for each class");
    std::vector<double> scores = call.reals(0);
    if (kSoftmax) take_log_softmax(scores, around);
    const Dims targets = call.integers(1);
    std::vector<double> losses(targets.size());
    double sum = 0;
    double weight = 0;
    for (int64_t i = 0; i < std::ssize(targets); ++i) {
      const int64_t target = targets[i];
      if (target == ignored) continue;
      if (target < 0 || target >= around.size) refuse_index(target, around.size);
      const int64_t at =
          (i / around.inner * around.size + target) * around.inner + i % around.inner;
      sum += losses[i] = -scores[at] * weights[target];
      weight += weights[target];
    }
    call.output(reduction == "none"
                    ? real_tensor(losses, shape, x.type)
                    : real_tensor({reduction == "sum" ? sum : sum / weight}, {}, x.type));
    if (call.outputs.size() > 1) call.output(real_tensor(scores, x.shape, x.type), 1);
  };
}

}  // namespace

void add_loss_operators(Implementations& table) {
  table["NegativeLogLikelihoodLoss"] = loss<false>;
  table["SoftmaxCrossEntropyLoss"] = loss<true>;
}

}  // namespace aoe::host
