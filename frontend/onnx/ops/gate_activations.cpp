#include "frontend/onnx/ops/gate_activations.h"

#include <algorithm>
#include <cctype>

#include "frontend/decompositions/pointwise.h"
#include "frontend/onnx/refuse.h"

namespace aoe::onnx {
namespace {

class ParameterList {
 public:
  ParameterList(NodeContext& op, std::string_view name)
      : values_(op.has(name) ? op.reals(name) : std::vector<double>{}) {}

  double next(double fallback) { return used_ < values_.size() ? values_[used_++] : fallback; }

 private:
  std::vector<double> values_;
  std::size_t used_ = 0;
};

GateActivation gate_of(Opcode opcode, std::optional<double> alpha = {}) {
  return [=](ModelBuilder& b, ValueId x) {
    return alpha ? b.map(opcode, {x, b.number(*alpha)}) : b.map(opcode, {x});
  };
}

GateActivation gate_activation(const std::string& given, ParameterList& alphas,
                               ParameterList& betas) {
  // ONNX Runtime ignores the case, and files rely on that.
  std::string name = given;
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name == "relu") return gate_of(Opcode::Relu);
  if (name == "sigmoid") return gate_of(Opcode::Sigmoid);
  if (name == "tanh") return gate_of(Opcode::Tanh);
  if (name == "softplus") return gate_of(Opcode::Softplus);
  if (name == "softsign") return frontend::softsign;
  if (name == "elu") return gate_of(Opcode::Elu, alphas.next(1));
  if (name == "leakyrelu") return gate_of(Opcode::LeakyRelu, alphas.next(0.01));
  if (name == "thresholdedrelu") {
    return [alpha = alphas.next(1)](ModelBuilder& b, ValueId x) {
      return b.map(Opcode::Where, {b.map(Opcode::Gt, {x, b.number(alpha)}), x, b.number(0)});
    };
  }
  if (name == "hardsigmoid") {
    return [alpha = alphas.next(0.2), beta = betas.next(0.5)](ModelBuilder& b, ValueId x) {
      return hard_sigmoid(b, x, alpha, beta);
    };
  }
  if (name == "affine") {
    return [alpha = alphas.next(1), beta = betas.next(0)](ModelBuilder& b, ValueId x) {
      return b.map(Opcode::Add, {times(b, x, alpha), b.number(beta)});
    };
  }
  if (name != "scaledtanh") refuse("its attribute activations holds the unknown {}", quote(given));
  return [alpha = alphas.next(1), beta = betas.next(1)](ModelBuilder& b, ValueId x) {
    return times(b, b.map(Opcode::Tanh, {times(b, x, beta)}), alpha);
  };
}

}  // namespace

std::vector<GateActivation> read_gate_activations(NodeContext& op,
                                                  const std::vector<std::string>& names) {
  ParameterList alphas(op, "activation_alpha");
  ParameterList betas(op, "activation_beta");
  std::vector<GateActivation> activations;
  activations.reserve(names.size());
  for (const std::string& name : names) activations.push_back(gate_activation(name, alphas, betas));
  return activations;
}

}  // namespace aoe::onnx
