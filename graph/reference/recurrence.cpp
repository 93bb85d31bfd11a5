// LSTMs, GRUs and their gradients, step by step.
#include "graph/analysis/recurrence.h"

#include <cmath>

#include "graph/reference/array.h"

namespace aoe::graph::exact {
namespace {

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

class RecurrentLayer {
 public:
  RecurrentLayer(const Node& node, const Operands& operands)
      : layer_(recurrence_of(node.op, operands[0]->shape, operands[1]->shape)),
        backwards_((node.ints("reverse")[0] != 0) != layer_.gradient),
        in_(operands),
        state_(layer_.batch * layer_.hidden),
        terms_(layer_.batch * layer_.gates() * layer_.hidden) {
    for (const Dims& shape : layer_.result_shapes()) out_.push_back(zeros(shape));
    if (!layer_.gradient) state_ = in_[2]->values;
    carried_ = layer_.lstm ? in_[3]->values : std::vector<double>(state_.size());
  }

  std::vector<Array> run() && {
    const std::int64_t width = layer_.gates() * layer_.hidden;
    const Matrix weights{in_[1]->values.data(), width, layer_.hidden, !layer_.gradient};
    for (std::int64_t step = 0; step < layer_.steps; ++step) {
      step_ = backwards_ ? layer_.steps - 1 - step : step;
      if (!layer_.gradient) {
        std::ranges::fill(terms_, 0);
        multiply_add({state_.data(), layer_.batch, layer_.hidden}, weights, terms_.data());
      }
      for (row_ = 0; row_ < layer_.batch; ++row_) {
        for (unit_ = 0; unit_ < layer_.hidden; ++unit_) cell();
      }
      if (layer_.gradient)
        multiply_add({terms_.data(), layer_.batch, width}, weights, state_.data());
    }
    if (layer_.gradient) out_[1].values = state_;
    if (layer_.lstm) out_[2].values = carried_;
    return std::move(out_);
  }

 private:
  /// The position of the current unit in one part of a sequence's last axis.
  [[nodiscard]] std::int64_t place(const Array& array, std::int64_t part) const {
    return (step_ * layer_.batch + row_) * array.shape[2] + part * layer_.hidden + unit_;
  }
  [[nodiscard]] double read(std::size_t operand, std::int64_t part = 0) const {
    return in_[operand]->values[place(*in_[operand], part)];
  }
  void write(std::size_t result, std::initializer_list<double> parts) {
    std::int64_t part = 0;
    for (const double value : parts) out_[result].values[place(out_[result], part++)] = value;
  }
  double& term(std::int64_t gate) {
    return terms_[(row_ * layer_.gates() + gate) * layer_.hidden + unit_];
  }

  void cell() {
    double& state = state_[row_ * layer_.hidden + unit_];
    double& carried = carried_[row_ * layer_.hidden + unit_];
    if (!layer_.gradient) {
      state = layer_.lstm ? lstm(carried) : gru(state);
      return write(0, {state});
    }
    const double dh = state + read(0);
    if (layer_.lstm) lstm_gradient(dh, carried);
    state = layer_.lstm ? 0 : gru_gradient(dh);
    const Array& of_terms = out_[layer_.lstm ? 0 : 2];
    for (std::int64_t gate = 0; gate < layer_.gates(); ++gate)
      term(gate) = of_terms.values[place(of_terms, gate)];
  }

  double lstm(double& c) {
    const double i = logistic(read(0, 0) + term(0));
    const double f = logistic(read(0, 1) + term(1));
    const double g = std::tanh(read(0, 2) + term(2));
    const double o = logistic(read(0, 3) + term(3));
    write(1, {i, f, g, o, c});
    c = f * c + i * g;
    return o * std::tanh(c);
  }

  double gru(double h) {
    const auto biased = [&](std::int64_t gate) {
      return term(gate) + in_[3]->values[gate * layer_.hidden + unit_];
    };
    const double r = logistic(read(0, 0) + biased(0));
    const double z = logistic(read(0, 1) + biased(1));
    const double n = std::tanh(read(0, 2) + r * biased(2));
    write(1, {r, z, n, biased(2), h});
    return n + z * (h - n);
  }

  void lstm_gradient(double dh, double& dc) {
    const double i = read(2, 0);
    const double f = read(2, 1);
    const double g = read(2, 2);
    const double o = read(2, 3);
    const double squashed = std::tanh(f * read(2, 4) + i * g);
    dc += dh * o * (1 - squashed * squashed);
    write(0, {dc * g * i * (1 - i), dc * read(2, 4) * f * (1 - f), dc * i * (1 - g * g),
              dh * squashed * o * (1 - o)});
    dc *= f;
  }

  /// Returns the part of the previous state's gradient that does not pass through the weights.
  double gru_gradient(double dh) {
    const double r = read(2, 0);
    const double z = read(2, 1);
    const double n = read(2, 2);
    const double dn = dh * (1 - z) * (1 - n * n);
    const double dr = dn * read(2, 3) * r * (1 - r);
    const double dz = dh * (read(2, 4) - n) * z * (1 - z);
    write(0, {dr, dz, dn});
    write(2, {dr, dz, dn * r});
    return dh * z;
  }

  Recurrence layer_;
  bool backwards_;
  const Operands& in_;
  std::vector<Array> out_;
  std::vector<double> state_;    ///< h, or its gradient.
  std::vector<double> carried_;  ///< c, or its gradient.
  std::vector<double> terms_;    ///< h wᵀ, or its gradient.
  std::int64_t step_ = 0;
  std::int64_t row_ = 0;
  std::int64_t unit_ = 0;
};

}  // namespace

std::vector<Array> recur(const Node& node, const Operands& operands) {
  return RecurrentLayer(node, operands).run();
}

}  // namespace aoe::graph::exact
