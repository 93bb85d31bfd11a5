// run_on_host FILE...
//
// Computes ONNX models whose inputs are all initializers with host operators alone, and checks
// `infer_outputs` against every result. For each file it prints a line, "refused <cause>",
// "misinferred <node>" or "outputs <count>". Each output is then a line with its type and sizes,
// followed by its bytes.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <map>

#include "frontend/onnx/file/parse.h"
#include "runtime/host/operator.h"

namespace {

using aoe::host::StaticType;
using aoe::host::Value;
using Operands = std::vector<const Value*>;

bool fits(const StaticType& claim, const Value& value) {
  const auto allows = [](std::int64_t claimed, std::int64_t size) {
    return claimed == -1 || claimed == size;
  };
  return (claim.type == 0 || claim.type == value.type) &&
         (!claim.shape || std::ranges::equal(*claim.shape, value.shape, allows));
}

/// Infers with and without the sizes, and with and without the values of the later inputs.
bool infers_rightly(const aoe::onnx::NodeDef& node, const Operands& inputs,
                    const std::vector<Value>& outputs) {
  for (const int known : {0, 1, 2, 3}) {
    std::vector<StaticType> types(inputs.size());
    Operands constants(inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] == nullptr || inputs[i]->type == 0) continue;
      if (known / 2 != 0 && i > 0) constants[i] = inputs[i];
      const aoe::host::Dims& shape = inputs[i]->shape;
      types[i] = {inputs[i]->type, known % 2 != 0 ? shape : aoe::host::Dims(shape.size(), -1)};
    }
    const std::vector<StaticType> claims = aoe::host::infer_outputs(node, types, constants);
    for (std::size_t i = 0; i < claims.size(); ++i) {
      if (!node.outputs.at(i).empty() && !fits(claims[i], outputs[i])) return false;
    }
  }
  return true;
}

void run(const char* path) {
  aoe::onnx::ModelDef model = aoe::onnx::parse_model(path);
  std::map<std::string, Value> values;
  for (const auto& tensor : model.graph.initializers)
    values[tensor.name] = aoe::host::value_of(tensor);
  for (aoe::onnx::NodeDef& node : model.graph.nodes) {
    node.opset = model.opset;
    Operands inputs;
    for (const std::string& name : node.inputs)
      inputs.push_back(name.empty() ? nullptr : &values[name]);
    std::vector<Value> outputs(node.outputs.size());
    aoe::host::make_operator(node)(inputs, outputs, {.threads = 2});
    if (!infers_rightly(node, inputs, outputs))
      return fmt::print("misinferred {}\n", aoe::onnx::operator_name(node.op));
    for (std::size_t i = 0; i < outputs.size(); ++i) values[node.outputs[i]] = outputs[i];
  }
  for (const auto& output : model.graph.outputs) aoe::host::element_bytes(values[output.name].type);
  fmt::print("outputs {}\n", model.graph.outputs.size());
  for (const auto& output : model.graph.outputs) {
    const Value& value = values[output.name];
    fmt::print("{} {}\n", value.type, fmt::join(value.shape, " "));
    std::fwrite(value.data.get(), 1, value.bytes(), stdout);
  }
}

}  // namespace

int main(int count, char** arguments) {
  for (const char* path : std::span(arguments, count).subspan(1)) {
    try {
      run(path);
    } catch (const std::invalid_argument& cause) {
      fmt::print("refused {}\n", cause.what());
    }
    std::fflush(stdout);
  }
}
