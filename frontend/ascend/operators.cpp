#include "frontend/ascend/operators.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/onnx/node_context.h"
#include "frontend/onnx/prepare.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::ascend {
namespace {

using frontend::axis_range;
using frontend::require;
using frontend::wrap_axis;
using graph::Dims;
using graph::DType;
using graph::Opcode;
using graph::ValueId;
using onnx::AttributeDefs;
using onnx::AttributeRefs;
using onnx::ModelBuilder;
using onnx::NodeContext;
using onnx::NodeDef;
using onnx::TensorOrSequence;

using AscendRule = std::function<void(NodeContext&, const AscendCall&)>;

constexpr std::string_view kNchw = "NCHW";

/// Applies the rule of an ONNX operator, and returns its first output.
ValueId as_onnx(NodeContext& op, const std::string& name, const std::vector<ValueId>& inputs,
                const AttributeDefs& attributes = {}) {
  const NodeDef node{{}, {}, std::vector<std::string>(inputs.size(), "input"), {"output"}};
  AttributeRefs refs;
  for (const auto& [key, attribute] : attributes) refs[key] = &attribute;
  std::vector<std::optional<TensorOrSequence>> arguments;
  arguments.reserve(inputs.size());
  for (const ValueId id : inputs) arguments.emplace_back(TensorOrSequence{id});
  NodeContext inner(op.builder, node, onnx::kNewestOpset, std::move(refs), std::move(arguments));
  onnx::rules().at(name).convert(inner);
  return inner.finish().front().id;
}

/// Returns the format of an image or a filter, which is the order of its axes.
std::string_view image_format(const TensorDesc& desc) {
  require(desc.type.rank() == 4 &&
              (desc.format == kNchw || desc.format == "NHWC" || desc.format == "HWCN"),
          "its images and filters must have 4 axes, and the format NCHW, NHWC or HWCN");
  return desc.format;
}

Dims reordered(const Dims& values, std::string_view from, std::string_view to) {
  Dims result;
  for (const char axis : to) result.push_back(values.at(from.find(axis)));
  return result;
}

ValueId nchw_input(NodeContext& op, const AscendCall& call, std::size_t index) {
  const ValueId x = op.float_input(index);
  return graph::permute(op.graph, x,
                        reordered({0, 1, 2, 3}, image_format(call.inputs[index]), kNchw));
}

void output_image(NodeContext& op, const AscendCall& call, ValueId y) {
  op.output(
      graph::permute(op.graph, y, reordered({0, 1, 2, 3}, kNchw, image_format(call.outputs[0]))));
}

/// Reads an attribute that has an entry for each axis of the image, and returns those of H and W.
Dims spatial(NodeContext& op, NodeContext::Name name, const TensorDesc& image,
             std::optional<Dims> fallback = {}) {
  const Dims given = op.integers(name, std::move(fallback));
  require(given.size() == 4 && reordered(given, image_format(image), "NC") == Dims{1, 1},
          fmt::format("its attribute {} must hold 4 integers in the order {}, with 1 for N and C",
                      name, image.format));
  return reordered(given, image.format, "HW");
}

/// Reorders Ascend's pads (top, bottom, left, right) for ONNX.
Dims onnx_pads(NodeContext& op) {
  const Dims pads = op.integers("pads", Dims(4, 0));
  require(pads.size() == 4, "its attribute pads must hold 4 integers: top, bottom, left, right");
  return {pads[0], pads[2], pads[1], pads[3]};
}

AttributeDefs sliding_attributes(NodeContext& op, const TensorDesc& image) {
  require(!op.has("data_format") || op.text("data_format") == image.format,
          "its attribute data_format differs from the format of its input");
  return {{"strides", {spatial(op, "strides", image)}}, {"pads", {onnx_pads(op)}}};
}

AttributeDefs onnx_conv_attributes(NodeContext& op, const TensorDesc& image) {
  require(op.integer("offset_x", 0) == 0, "its attribute offset_x must be 0");
  AttributeDefs attributes = sliding_attributes(op, image);
  attributes["dilations"] = {spatial(op, "dilations", image, Dims(4, 1))};
  attributes["group"] = {op.integer("groups", 1)};
  return attributes;
}

void conv_2d(NodeContext& op, const AscendCall& call) {
  std::vector inputs{nchw_input(op, call, 0), nchw_input(op, call, 1)};
  if (op.has(2)) inputs.push_back(op.input(2));
  output_image(op, call, as_onnx(op, "Conv", inputs, onnx_conv_attributes(op, call.inputs[0])));
}

/// The rule for the gradient of a convolution's operand `wanted`: 0 for the image, 1 for the
/// filter. Input `other` holds the other operand, and input `last` holds the result's gradient.
AscendRule conv_gradient(std::size_t wanted, std::size_t other, std::size_t last) {
  return [=](NodeContext& op, const AscendCall& call) {
    const TensorDesc& result = call.outputs[0];
    const char* const size = wanted == 0 ? "input_size" : "filter_size";
    if (last == 2) op.has(wanted);
    require(op.integers(size, result.type.shape) == result.type.shape,
            fmt::format("its attribute {} differs from the shape of its output", size));
    const ValueId given = nchw_input(op, call, other);
    const ValueId dy = nchw_input(op, call, last);
    const Dims shape = reordered(result.type.shape, image_format(result), kNchw);
    // Build the forward convolution to check the shapes and get the attributes. It is never
    // computed.
    std::vector operands{given, given};
    operands[wanted] = op.builder.filled(shape, 0, DType::Float32);
    const ValueId y = as_onnx(op, "Conv", operands, onnx_conv_attributes(op, call.inputs[last]));
    require(op.builder.shape(y) == op.builder.shape(dy),
            "its out_backprop does not have the shape of the convolution's result");
    const auto forward = std::ranges::find(op.graph.nodes, Opcode::Conv, &graph::Node::op);
    const Opcode opcode = wanted == 0 ? Opcode::ConvInputGrad : Opcode::ConvWeightGrad;
    output_image(
        op, call,
        op.graph.add(opcode, {dy, given}, forward->attributes, {graph::contiguous(shape)})[0]);
  };
}

void pool_2d(NodeContext& op, const AscendCall& call, bool average) {
  const ValueId x = nchw_input(op, call, 0);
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

ValueId ascend_product(NodeContext& op, NodeContext::Name transpose_left,
                       NodeContext::Name transpose_right) {
  const auto operand = [&](std::size_t index, NodeContext::Name transposed) {
    const ValueId x = op.float_input(index);
    require(op.builder.rank(x) >= 2, "it multiplies matrices");
    return op.flag(transposed) ? graph::transpose(op.graph, x) : x;
  };
  return as_onnx(op, "MatMul", {operand(0, transpose_left), operand(1, transpose_right)});
}

AscendRule biased_product(NodeContext::Name transpose_left, NodeContext::Name transpose_right) {
  return [=](NodeContext& op, const AscendCall&) {
    require(op.integer("offset_x", 0) == 0, "its attribute offset_x must be 0");
    const ValueId y = ascend_product(op, transpose_left, transpose_right);
    op.output(op.has(2) ? op.builder.map(Opcode::Add, {y, op.input(2)}) : y);
  };
}

void ascend_gemm(NodeContext& op, const AscendCall&) {
  ModelBuilder& b = op.builder;
  const auto scaled = [&](ValueId x, std::size_t factor) {
    require(b.elements(op.input(factor)) == 1, "its alpha and beta must be single numbers");
    return b.map(Opcode::Mul, {x, b.reshape(op.input(factor), {})}, DType::Float32);
  };
  op.output(b.map(Opcode::Add, {scaled(ascend_product(op, "transpose_a", "transpose_b"), 3),
                                scaled(op.input(2), 4)}));
}

void ascend_layer_norm(NodeContext& op, const AscendCall&) {
  ModelBuilder& b = op.builder;
  const ValueId x = op.float_input(0);
  const std::size_t rank = b.rank(x);
  const Dims axes = axis_range(wrap_axis(op.integer("begin_norm_axis", 0), rank), rank);
  // Ignore this attribute, which the shapes of gamma and beta imply.
  op.has("begin_params_axis");
  const graph::Affine affine{b.with_rank(op.float_input(1), rank),
                             b.with_rank(op.float_input(2), rank)};
  const auto norm =
      graph::layer_norm(op.graph, x, axes, affine, b.number(op.real("epsilon", 1e-7)));
  for (const ValueId result : {norm.y, norm.moments.mean, norm.variance}) op.output(result);
}

void bn_infer(NodeContext& op, const AscendCall& call) {
  const std::vector inputs{nchw_input(op, call, 0), op.input(1), op.input(2), op.input(3),
                           op.input(4)};
  output_image(op, call,
               as_onnx(op, "BatchNormalization", inputs, {{"epsilon", {op.real("epsilon")}}}));
}

AscendRule along_one_axis(const std::string& name) {
  return [=](NodeContext& op, const AscendCall&) {
    const Dims axes = op.integers("axes", Dims{-1});
    require(axes.size() == 1, "its attribute axes must hold one axis");
    op.output(as_onnx(op, name, {op.input(0)}, {{"axis", {axes[0]}}}));
  };
}

AscendRule along_axes(const std::string& name) {
  return [=](NodeContext& op, const AscendCall&) {
    const ValueId axes = op.builder.integers(op.integers("axes"));
    op.output(as_onnx(op, name, {op.input(0), axes}, {{"keepdims", {op.integer("keep_dims", 0)}}}));
  };
}

AscendRule ascend_pointwise(Opcode opcode, std::size_t arity,
                            const std::vector<double>& numbers = {}) {
  return [=](NodeContext& op, const AscendCall&) {
    std::vector<ValueId> operands;
    for (std::size_t i = 0; i < arity; ++i) operands.push_back(op.input(i));
    for (const double number : numbers) operands.push_back(op.builder.number(number));
    op.output(op.builder.map(opcode, std::move(operands)));
  };
}

std::map<std::string, AscendRule> make_ascend_rules() {
  std::map<std::string, AscendRule> all{
      {"Conv2D", conv_2d},
      {"Conv2DBackpropInput", conv_gradient(0, 1, 2)},
      {"Conv2DBackpropInputD", conv_gradient(0, 0, 1)},
      {"Conv2DBackpropFilter", conv_gradient(1, 0, 2)},
      {"Conv2DBackpropFilterD", conv_gradient(1, 0, 1)},
      {"MaxPoolV3", [](NodeContext& op, const AscendCall& call) { pool_2d(op, call, false); }},
      {"AvgPoolV2", [](NodeContext& op, const AscendCall& call) { pool_2d(op, call, true); }},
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
  for (const auto& [name, opcode] :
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
    all[name] = ascend_pointwise(opcode, 1);
  }
  for (const auto& [name, opcode] : std::map<std::string, Opcode>{{"Add", Opcode::Add},
                                                                  {"AddV2", Opcode::Add},
                                                                  {"Maximum", Opcode::Maximum},
                                                                  {"Minimum", Opcode::Minimum},
                                                                  {"Mul", Opcode::Mul},
                                                                  {"Pow", Opcode::Pow},
                                                                  {"RealDiv", Opcode::Div},
                                                                  {"Sub", Opcode::Sub}}) {
    all[name] = ascend_pointwise(opcode, 2);
  }
  all["LeakyRelu"] = [](NodeContext& op, const AscendCall& call) {
    ascend_pointwise(Opcode::LeakyRelu, 1, {op.real("negative_slope", 0)})(op, call);
  };
  all["Cast"] = [](NodeContext& op, const AscendCall& call) {
    // Ignore this attribute, which the output's type implies.
    op.has("dst_type");
    op.output(op.builder.cast(op.input(0), call.outputs[0].type.dtype));
  };
  all["TransposeD"] = [](NodeContext& op, const AscendCall&) {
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
  ModelBuilder builder;
  NodeDef node;
  std::vector<std::optional<TensorOrSequence>> inputs;
  for (const TensorDesc& desc : call.inputs) {
    node.inputs.push_back(fmt::format("x{}", inputs.size()));
    inputs.emplace_back();
    if (desc.format.empty()) continue;
    const ValueId x = builder.input(node.inputs.back(), desc.type);
    inputs.back() =
        TensorOrSequence{graph::is_float(desc.type.dtype) ? builder.cast(x, DType::Float32) : x};
  }
  while (node.outputs.size() < call.outputs.size()) {
    node.outputs.push_back(fmt::format("y{}", node.outputs.size()));
  }
  AttributeRefs attributes;
  for (const auto& [name, attribute] : call.attributes) attributes[name] = &attribute;

  NodeContext op(builder, node, 0, std::move(attributes), std::move(inputs));
  rule(op, call);
  const std::vector<TensorOrSequence> results = op.finish();
  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    const graph::TensorType& wanted = call.outputs[i].type;
    ValueId y = results[i].id;
    if (wanted.elements() == 1 && builder.elements(y) == 1) y = builder.reshape(y, wanted.shape);
    if (graph::is_float(wanted.dtype) && graph::is_float(builder.dtype(y)))
      y = builder.cast(y, wanted.dtype);
    require(builder.shape(y) == wanted.shape && builder.dtype(y) == wanted.dtype,
            fmt::format("output_desc[{}] says {} {}, but the operator gives {} {}", i,
                        graph::dtype_name(wanted.dtype), graph::shape_text(wanted.shape),
                        graph::dtype_name(builder.dtype(y)), graph::shape_text(builder.shape(y))));
    builder.output(node.outputs[i], y);
  }
  return builder.finish();
}

}  // namespace aoe::ascend
