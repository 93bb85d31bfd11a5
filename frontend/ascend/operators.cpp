#include "frontend/ascend/operators.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/onnx/op.h"
#include "frontend/onnx/prepare.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::ascend {
namespace {

using namespace onnx;

using AscendRule = std::function<void(Op&, const AscendCall&)>;

constexpr std::string_view kPlain = "NCHW";

ValueId as_onnx(Op& op, const std::string& name, const std::vector<ValueId>& inputs,
                const AttributeDefs& attributes = {}) {
  const NodeDef node{{}, {}, std::vector<std::string>(inputs.size(), "input"), {"output"}};
  AttributeRefs refs;
  for (const auto& [key, attribute] : attributes) refs[key] = &attribute;
  std::vector<std::optional<Binding>> bindings;
  bindings.reserve(inputs.size());
  for (const ValueId id : inputs) bindings.emplace_back(Binding{id});
  Op inner(op.draft, node, kNewestOpset, std::move(refs), std::move(bindings));
  rules().at(name).convert(inner);
  return inner.finish().front().id;
}

/// The order of an image's or a filter's axes.
std::string_view image_format(const TensorDesc& desc) {
  require(desc.type.rank() == 4 &&
              (desc.format == kPlain || desc.format == "NHWC" || desc.format == "HWCN"),
          "its images and filters must have 4 axes, and the format NCHW, NHWC or HWCN");
  return desc.format;
}

Dims reordered(const Dims& values, std::string_view from, std::string_view to) {
  Dims result;
  for (const char axis : to) result.push_back(values.at(from.find(axis)));
  return result;
}

ValueId plain_image(Op& op, const AscendCall& call, std::size_t index) {
  const ValueId x = op.float_input(index);
  return graph::permute(op.graph, x,
                        reordered({0, 1, 2, 3}, image_format(call.inputs[index]), kPlain));
}

void output_image(Op& op, const AscendCall& call, ValueId y) {
  op.output(
      graph::permute(op.graph, y, reordered({0, 1, 2, 3}, kPlain, image_format(call.outputs[0]))));
}

/// The height and width of a list that has an entry for each axis of the image.
Dims spatial(Op& op, Op::Name name, const TensorDesc& image, std::optional<Dims> fallback = {}) {
  const Dims given = op.integers(name, std::move(fallback));
  require(given.size() == 4 && reordered(given, image_format(image), "NC") == Dims{1, 1},
          fmt::format("its attribute {} must hold 4 integers in the order {}, with 1 for N and C",
                      name, image.format));
  return reordered(given, image.format, "HW");
}

/// From Ascend's top, bottom, left, right.
Dims onnx_pads(Op& op) {
  const Dims pads = op.integers("pads", Dims(4, 0));
  require(pads.size() == 4, "its attribute pads must hold 4 integers: top, bottom, left, right");
  return {pads[0], pads[2], pads[1], pads[3]};
}

AttributeDefs sliding_attributes(Op& op, const TensorDesc& image) {
  require(!op.has("data_format") || op.text("data_format") == image.format,
          "its attribute data_format differs from the format of its input");
  return {{"strides", {spatial(op, "strides", image)}}, {"pads", {onnx_pads(op)}}};
}

AttributeDefs conv_attributes(Op& op, const TensorDesc& image) {
  require(op.integer("offset_x", 0) == 0, "its attribute offset_x must be 0");
  AttributeDefs attributes = sliding_attributes(op, image);
  attributes["dilations"] = {spatial(op, "dilations", image, Dims(4, 1))};
  attributes["group"] = {op.integer("groups", 1)};
  return attributes;
}

void conv_2d(Op& op, const AscendCall& call) {
  std::vector inputs{plain_image(op, call, 0), plain_image(op, call, 1)};
  if (op.has(2)) inputs.push_back(op.input(2));
  output_image(op, call, as_onnx(op, "Conv", inputs, conv_attributes(op, call.inputs[0])));
}

/// The gradient of operand `wanted` of a convolution, whose shape is that of the output.
/// `other` is the input that holds the other operand; the last one holds the result's gradient.
AscendRule conv_gradient(std::size_t wanted, std::size_t other, std::size_t last) {
  return [=](Op& op, const AscendCall& call) {
    const TensorDesc& result = call.outputs[0];
    const char* const size = wanted == 0 ? "input_size" : "filter_size";
    if (last == 2) op.has(wanted);
    require(op.integers(size, result.type.shape) == result.type.shape,
            fmt::format("its attribute {} differs from the shape of its output", size));
    const ValueId given = plain_image(op, call, other);
    const ValueId dy = plain_image(op, call, last);
    const Dims shape = reordered(result.type.shape, image_format(result), kPlain);
    // The forward operator checks the shapes, and has the attributes. It is never computed.
    std::vector operands{given, given};
    operands[wanted] = op.draft.filled(shape, 0, DType::Float32);
    const ValueId y = as_onnx(op, "Conv", operands, conv_attributes(op, call.inputs[last]));
    require(op.draft.shape(y) == op.draft.shape(dy),
            "its out_backprop does not have the shape of the convolution's result");
    const auto forward = std::ranges::find(op.graph.nodes, Opcode::Conv, &graph::Node::op);
    const Opcode opcode = wanted == 0 ? Opcode::ConvInputGrad : Opcode::ConvWeightGrad;
    output_image(
        op, call,
        op.graph.add(opcode, {dy, given}, forward->attributes, {graph::contiguous(shape)})[0]);
  };
}

void pool_2d(Op& op, const AscendCall& call, bool average) {
  const ValueId x = plain_image(op, call, 0);
  AttributeDefs attributes = sliding_attributes(op, call.inputs[0]);
  attributes["kernel_shape"] = {spatial(op, "ksize", call.inputs[0])};
  attributes["ceil_mode"] = {op.integer("ceil_mode", 0)};
  const std::string_view mode = op.choice("padding_mode", {"CALCULATED", "SAME", "VALID"});
  if (mode != "CALCULATED") {
    attributes.erase("pads");
    attributes["auto_pad"] = {std::string(mode == "SAME" ? "SAME_UPPER" : "VALID")};
  }
  if (average) attributes["count_include_pad"] = {std::int64_t{op.flag("exclusive", true) ? 0 : 1}};
  const std::string name = average ? "AveragePool" : "MaxPool";
  output_image(op, call,
               op.flag("global_pooling") ? as_onnx(op, "Global" + name, {x})
                                         : as_onnx(op, name, {x}, attributes));
}

ValueId ascend_product(Op& op, Op::Name flip_left, Op::Name flip_right) {
  const auto operand = [&](std::size_t index, Op::Name flip) {
    const ValueId x = op.float_input(index);
    require(op.draft.rank(x) >= 2, "it multiplies matrices");
    return op.flag(flip) ? graph::transpose(op.graph, x) : x;
  };
  return as_onnx(op, "MatMul", {operand(0, flip_left), operand(1, flip_right)});
}

AscendRule biased_product(Op::Name flip_left, Op::Name flip_right) {
  return [=](Op& op, const AscendCall&) {
    require(op.integer("offset_x", 0) == 0, "its attribute offset_x must be 0");
    const ValueId y = ascend_product(op, flip_left, flip_right);
    op.output(op.has(2) ? op.draft.map(Opcode::Add, {y, op.input(2)}) : y);
  };
}

void ascend_gemm(Op& op, const AscendCall&) {
  Draft& d = op.draft;
  const auto scaled = [&](ValueId x, std::size_t factor) {
    require(d.elements(op.input(factor)) == 1, "its alpha and beta must be single numbers");
    return d.map(Opcode::Mul, {x, d.reshape(op.input(factor), {})}, DType::Float32);
  };
  op.output(d.map(Opcode::Add, {scaled(ascend_product(op, "transpose_a", "transpose_b"), 3),
                                scaled(op.input(2), 4)}));
}

void ascend_layer_norm(Op& op, const AscendCall&) {
  Draft& d = op.draft;
  const ValueId x = op.float_input(0);
  const std::size_t rank = d.rank(x);
  const Dims axes = axis_range(axis_of(op.integer("begin_norm_axis", 0), rank), rank);
  // The shapes of gamma and beta say the same.
  op.has("begin_params_axis");
  const graph::Affine affine{d.raised(op.float_input(1), rank), d.raised(op.float_input(2), rank)};
  const auto norm =
      graph::layer_norm(op.graph, x, axes, affine, d.number(op.real("epsilon", 1e-7)));
  for (const ValueId result : {norm.y, norm.moments.mean, norm.variance}) op.output(result);
}

void bn_infer(Op& op, const AscendCall& call) {
  const std::vector inputs{plain_image(op, call, 0), op.input(1), op.input(2), op.input(3),
                           op.input(4)};
  output_image(op, call,
               as_onnx(op, "BatchNormalization", inputs, {{"epsilon", {op.real("epsilon")}}}));
}

AscendRule along_one_axis(const std::string& name) {
  return [=](Op& op, const AscendCall&) {
    const Dims axes = op.integers("axes", Dims{-1});
    require(axes.size() == 1, "its attribute axes must hold one axis");
    op.output(as_onnx(op, name, {op.input(0)}, {{"axis", {axes[0]}}}));
  };
}

AscendRule along_axes(const std::string& name) {
  return [=](Op& op, const AscendCall&) {
    const ValueId axes = op.draft.integers(op.integers("axes"));
    op.output(as_onnx(op, name, {op.input(0), axes}, {{"keepdims", {op.integer("keep_dims", 0)}}}));
  };
}

AscendRule ascend_pointwise(Opcode opcode, std::size_t arity,
                            const std::vector<double>& numbers = {}) {
  return [=](Op& op, const AscendCall&) {
    std::vector<ValueId> operands;
    for (std::size_t i = 0; i < arity; ++i) operands.push_back(op.input(i));
    for (const double number : numbers) operands.push_back(op.draft.number(number));
    op.output(op.draft.map(opcode, std::move(operands)));
  };
}

std::map<std::string, AscendRule> make_ascend_rules() {
  std::map<std::string, AscendRule> all{
      {"Conv2D", conv_2d},
      {"Conv2DBackpropInput", conv_gradient(0, 1, 2)},
      {"Conv2DBackpropInputD", conv_gradient(0, 0, 1)},
      {"Conv2DBackpropFilter", conv_gradient(1, 0, 2)},
      {"Conv2DBackpropFilterD", conv_gradient(1, 0, 1)},
      {"MaxPoolV3", [](Op& op, const AscendCall& call) { pool_2d(op, call, false); }},
      {"AvgPoolV2", [](Op& op, const AscendCall& call) { pool_2d(op, call, true); }},
      {"MatMul", biased_product("transpose_x1", "transpose_x2")},
      {"MatMulV2", biased_product("transpose_x1", "transpose_x2")},
      {"BatchMatMul", biased_product("adj_x1", "adj_x2")},
      {"BatchMatMulV2", biased_product("adj_x1", "adj_x2")},
      {"GEMM", ascend_gemm},
      {"BNInfer", bn_infer},
      {"LayerNorm", ascend_layer_norm},
      {"SoftmaxV2", along_one_axis("Softmax")},
      {"LogSoftmaxV2", along_one_axis("LogSoftmax")},
      {"ReduceMaxD", along_axes("ReduceMax")},
      {"ReduceMeanD", along_axes("ReduceMean")},
      {"ReduceSumD", along_axes("ReduceSum")},
      {"Relu6", ascend_pointwise(Opcode::Hardtanh, 1, {0, 6})}};
  for (const auto& [theirs, ours] :
       std::map<std::string, Opcode>{{"Abs", Opcode::Abs},
                                     {"Erf", Opcode::Erf},
                                     {"Exp", Opcode::Exp},
                                     {"Gelu", Opcode::GeluTanh},
                                     {"Log", Opcode::Log},
                                     {"Neg", Opcode::Neg},
                                     {"Reciprocal", Opcode::Reciprocal},
                                     {"Relu", Opcode::Relu},
                                     {"Rsqrt", Opcode::Rsqrt},
                                     {"Sigmoid", Opcode::Sigmoid},
                                     {"Sqrt", Opcode::Sqrt},
                                     {"Tanh", Opcode::Tanh}}) {
    all[theirs] = ascend_pointwise(ours, 1);
  }
  for (const auto& [theirs, ours] : std::map<std::string, Opcode>{{"Add", Opcode::Add},
                                                                  {"AddV2", Opcode::Add},
                                                                  {"Maximum", Opcode::Maximum},
                                                                  {"Minimum", Opcode::Minimum},
                                                                  {"Mul", Opcode::Mul},
                                                                  {"Pow", Opcode::Pow},
                                                                  {"RealDiv", Opcode::Div},
                                                                  {"Sub", Opcode::Sub}}) {
    all[theirs] = ascend_pointwise(ours, 2);
  }
  all["LeakyRelu"] = [](Op& op, const AscendCall& call) {
    ascend_pointwise(Opcode::LeakyRelu, 1, {op.real("negative_slope", 0)})(op, call);
  };
  all["Cast"] = [](Op& op, const AscendCall& call) {
    // The output's type says the same.
    op.has("dst_type");
    op.output(op.draft.cast(op.input(0), call.outputs[0].type.dtype));
  };
  all["TransposeD"] = [](Op& op, const AscendCall&) {
    op.output(graph::permute(op.graph, op.input(0), op.integers("perm")));
  };
  return all;
}

const AscendRule& ascend_rule(const std::string& name) {
  static const std::map<std::string, AscendRule> all = make_ascend_rules();
  if (all.contains(name)) return all.at(name);
  std::vector<std::string_view> names;
  names.reserve(all.size());
  for (const auto& [known, rule] : all) names.emplace_back(known);
  throw std::invalid_argument(
      fmt::format("the operator is not supported. These are: {}", fmt::join(names, ", ")));
}

}  // namespace

graph::Model ascend_model(const AscendCall& call) {
  const AscendRule& rule = ascend_rule(call.op);
  require(!call.outputs.empty(), "its output_desc is empty");
  Draft draft;
  NodeDef node;
  std::vector<std::optional<Binding>> inputs;
  for (const TensorDesc& desc : call.inputs) {
    node.inputs.push_back(fmt::format("x{}", inputs.size()));
    inputs.emplace_back();
    if (desc.format.empty()) continue;
    const ValueId x = draft.input(node.inputs.back(), desc.type);
    inputs.back() = Binding{graph::is_float(desc.type.dtype) ? draft.cast(x, DType::Float32) : x};
  }
  while (node.outputs.size() < call.outputs.size()) {
    node.outputs.push_back(fmt::format("y{}", node.outputs.size()));
  }
  AttributeRefs attributes;
  for (const auto& [name, attribute] : call.attributes) attributes[name] = &attribute;

  Op op(draft, node, 0, std::move(attributes), std::move(inputs));
  rule(op, call);
  const std::vector<Binding> results = op.finish();
  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    const graph::TensorType& wanted = call.outputs[i].type;
    ValueId y = results[i].id;
    if (wanted.elements() == 1 && draft.elements(y) == 1) y = draft.reshape(y, wanted.shape);
    if (graph::is_float(wanted.dtype) && graph::is_float(draft.dtype(y)))
      y = draft.cast(y, wanted.dtype);
    require(draft.shape(y) == wanted.shape && draft.dtype(y) == wanted.dtype,
            fmt::format("output_desc[{}] says {} {}, but the operator gives {} {}", i,
                        graph::dtype_name(wanted.dtype), graph::shape_text(wanted.shape),
                        graph::dtype_name(draft.dtype(y)), graph::shape_text(draft.shape(y))));
    draft.output(node.outputs[i], y);
  }
  return draft.finish();
}

}  // namespace aoe::ascend
