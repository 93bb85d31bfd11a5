#include "frontend/aten/single_call/lower.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/precision.h"
#include "frontend/aten/single_call/strides.h"
#include "graph/analysis/fusion.h"

namespace aoe::aten {
namespace {

constexpr auto kNoArithmetic = std::to_array<std::string_view>(
    {"_unsafe_view",      "alias",         "as_strided", "detach",     "empty",
     "empty_like",        "empty_strided", "expand",     "lift_fresh", "new_empty",
     "new_empty_strided", "permute",       "select",     "slice",      "split",
     "split_with_sizes",  "squeeze",       "t",          "transpose",  "unbind",
     "unsqueeze",         "view"});

std::string why_no_rule(const Call& call) {
  const std::string op = base_name(call.op);
  if (std::ranges::count(kNoArithmetic, op) > 0) return kOnlyViews;
  if (device_of(call) != kCuda) return "AOE has no kernel for it";
  if (op.starts_with("_scaled_dot_product")) {
    return "on a GPU, AOE's attention stores all its scores, which PyTorch's does not";
  }
  if (op.starts_with("_foreach_") || op.starts_with("_fused_adam") || op == "_fused_sgd") {
    return "PyTorch's kernel takes many tensors in one launch";
  }
  return op == "native_dropout" ? "it draws random numbers" : "AOE has no kernel for it";
}

const Rules& eager_rules() {
  static const Rules table = [] {
    Rules all;
    add_contraction_rules(all);
    add_group_norm_rules(all);
    add_gather_rules(all);
    add_norm_rules(all);
    add_pointwise_rules(all);
    add_pooling_rules(all);
    add_reduction_rules(all);
    add_upsampling_rules(all, "aten");
    add_weight_norm_rules(all);
    return all;
  }();
  return table;
}

const Rules& graph_rules() {
  static const Rules table = [] {
    Rules all = eager_rules();
    add_graph_arithmetic_rules(all);
    add_graph_attention_rules(all);
    add_graph_loss_rules(all);
    add_graph_movement_rules(all);
    add_graph_norm_rules(all);
    add_recurrence_rules(all);
    add_upsampling_rules(all, "aoe");
    return all;
  }();
  return table;
}

std::variant<Lowering, Refusal> apply_rule(const Rules& table, const Call& call, bool in_graph) {
  const auto rule = table.find(call.op);
  if (rule == table.end()) return Refusal{why_no_rule(call)};
  const std::optional<Call> wide = widened(call);
  CallBuilder builder(wide ? *wide : call, in_graph, wide.has_value());
  try {
    rule->second(builder);
    if (wide) narrow(builder.lowering(), call, in_graph);
  } catch (const std::invalid_argument& refusal) {
    return Refusal{refusal.what()};
  }
  if (builder.lowering().parts.empty()) return Refusal{"none of its results is asked for"};
  return std::move(builder.lowering());
}

bool matches_prediction(const Result& result, const Value& recorded) {
  const auto* type = std::get_if<graph::TensorType>(&result);
  if (type == nullptr) return true;
  const auto* tensor = recorded.get<Tensor>();
  return tensor != nullptr && tensor->dtype == graph::dtype_name(type->dtype) &&
         same_layout(*type, {type->dtype, tensor->shape, tensor->strides});
}

Call as_sum(const Value& tensor, const graph::Dims& axes) {
  List dims;
  for (const std::int64_t axis : axes) dims.emplace_back().data = axis;
  return {"aten.sum.dim_IntList",
          {{"self", tensor}, {"dim", {std::move(dims)}}, {"keepdim", {false}}, {"dtype", {}}}};
}

}  // namespace

std::variant<Lowering, Refusal> lower(const Call& call) {
  auto lowered = apply_rule(eager_rules(), call, false);
  if (const auto* lowering = std::get_if<Lowering>(&lowered)) {
    for (const Part& part : lowering->parts) {
      if (auto why = graph::why_not_subgraph(part.subgraph)) return Refusal{std::move(*why)};
    }
  }
  return lowered;
}

std::variant<Lowering, Refusal> lower_recorded(const Call& call) {
  auto lowered = lower(call);
  const auto* lowering = std::get_if<Lowering>(&lowered);
  if (lowering != nullptr &&
      !std::ranges::equal(lowering->results, call.results, matches_prediction)) {
    return Refusal{"PyTorch lays out its results in a way that AOE does not"};
  }
  return lowered;
}

std::variant<Lowering, Refusal> lower_in_graph(const Call& call) {
  return apply_rule(graph_rules(), call, true);
}

Call isolate(const Call& call, std::size_t part) {
  const auto lowered = lower(call);
  if (const auto* refusal = std::get_if<Refusal>(&lowered)) {
    throw std::invalid_argument(fmt::format("{} has no kernel: {}", call.op, refusal->reason));
  }
  const auto& [results, parts, mask, nan_means_bad_index] = std::get<Lowering>(lowered);
  require(part < parts.size(), fmt::format("{} has no part {}", call.op, part));
  if (const auto& axes = parts[part].bias_axes) return as_sum(call.arguments.front().value, *axes);
  if (!mask) return call;

  List wanted(results.size(), Value{false});
  for (const Slot& slot : parts[part].outputs) wanted[slot.index] = {true};
  // For a fair race, let PyTorch compute the bias gradient with the weight's, as in a real step.
  if (parts.back().bias_axes && wanted[1] == Value{true}) wanted[2] = {true};
  Call narrowed{call.op, call.arguments, {}, call.tf32};
  narrowed.arguments[*mask].value = {std::move(wanted)};
  return narrowed;
}

std::vector<std::string> eager_operators() {
  std::vector<std::string> names;
  for (const auto& [name, rule] : eager_rules()) names.push_back(name);
  return names;
}

std::string base_name(std::string_view op) {
  op = op.substr(op.find('.') + 1);
  op = op.substr(0, op.find('.'));
  if (op.ends_with('_')) op.remove_suffix(1);
  return std::string(op);
}

}  // namespace aoe::aten
