#include "frontend/aten/single_call/precision.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/aten/single_call/builder.h"
#include "graph/composites.h"

namespace aoe::aten {
namespace {

using MaybeDType = std::optional<DType>;

constexpr std::string_view kTorchPrefix = "torch.";
constexpr std::string_view kMixedDTypes = "its tensors have different dtypes";

/// The dtype of a float tensor, or the float dtype that an argument names.
MaybeDType float_dtype(const Value& value) {
  MaybeDType dtype;
  if (const auto* tensor = value.get<Tensor>()) dtype = graph::parse_dtype(tensor->dtype);
  if (const auto* text = value.get<std::string>();
      text != nullptr && text->starts_with(kTorchPrefix)) {
    dtype = graph::parse_dtype(text->substr(kTorchPrefix.size()));
  }
  return dtype && graph::is_float(*dtype) ? dtype : std::nullopt;
}

bool is_narrow(const Value& value) {
  return float_dtype(value).value_or(DType::Float32) != DType::Float32;
}

void widen(Value& value) {
  if (!is_narrow(value)) return;
  if (auto* tensor = std::get_if<Tensor>(&value.data)) {
    tensor->dtype = "float32";
  } else {
    value.data = std::string("torch.float32");
  }
}

/// The common dtype of the float arguments that `counts` selects. Refuses the call if they differ.
template <typename Pick>
MaybeDType shared_dtype(const Call& call, Pick counts) {
  MaybeDType shared;
  for (const auto& [name, value] : call.arguments) {
    const MaybeDType own = counts(name) ? float_dtype(value) : std::nullopt;
    require(!own || own == shared.value_or(*own), kMixedDTypes);
    if (own) shared = own;
  }
  return shared;
}

/// PyTorch's type promotion: tensors of rank 0 count only if there are no others.
DType promoted(const Call& call) {
  for (const bool numbers : {false, true}) {
    MaybeDType result;
    for (const auto& [name, value] : call.arguments) {
      const auto* tensor = value.get<Tensor>();
      const MaybeDType own = float_dtype(value);
      if (tensor == nullptr || !own || tensor->shape.empty() != numbers) continue;
      result = own == result.value_or(*own) ? *own : DType::Float32;
    }
    if (result) return *result;
  }
  return DType::Float32;
}

MaybeDType dtype_of(const Call& call, std::string_view name) {
  const Value* value = find_argument(call, name);
  return value == nullptr ? std::nullopt : float_dtype(*value);
}

/// On CUDA, a norm saves its statistics in float32. Only a batch norm accepts float32 weights with
/// a 16-bit input, and cuDNN's batch norm requires them.
std::pair<DType, DType> cuda_norm_dtypes(const Call& call, const std::string& op) {
  const auto is_data = [](std::string_view name) {
    return is_one_of(name, {"input", "grad_out", "grad_output"});
  };
  const auto is_saved = [](std::string_view name) {
    return name.starts_with("save_") || is_one_of(name, {"mean", "rstd"});
  };
  const DType data = shared_dtype(call, is_data).value_or(DType::Float32);
  const DType weights = shared_dtype(call, [&](std::string_view name) {
                          return !is_data(name) && !is_saved(name);
                        }).value_or(data);
  const bool may_be_wide = op.find("batch_norm") != std::string::npos;
  require(shared_dtype(call, is_saved).value_or(DType::Float32) == DType::Float32 &&
              (weights == DType::Float32 ? may_be_wide || data == weights
                                         : weights == data && !op.starts_with("cudnn")),
          kMixedDTypes);
  return {data, op.ends_with("_backward") ? weights : DType::Float32};
}

/// Under autocast, CUDA's softmax reads float16 and gives float32, and its gradient the reverse.
MaybeDType converting_softmax_dtype(const Call& call) {
  if (const Value* converts = find_argument(call, "half_to_float");
      converts != nullptr && *converts == Value{true}) {
    require(dtype_of(call, "self") == DType::Float16);
    return DType::Float32;
  }
  const bool back = dtype_of(call, "input_dtype") == DType::Float16 &&
                    dtype_of(call, "grad_output") == DType::Float32 &&
                    dtype_of(call, "output") == DType::Float32;
  return back ? MaybeDType{DType::Float16} : std::nullopt;
}

/// Returns the dtype of a call's first result, and that of its other results.
std::pair<DType, DType> result_dtypes(const Call& call) {
  const std::string op = base_name(call.op);
  if (is_one_of(op, {"add", "sub", "mul", "div", "where", "maximum", "minimum", "copy"})) {
    return {promoted(call), DType::Float32};
  }
  const bool norm = op.find("_norm") != std::string::npos;
  if (device_of(call) == kCuda) {
    if (norm) return cuda_norm_dtypes(call, op);
    if (const MaybeDType dtype = converting_softmax_dtype(call)) return {*dtype, *dtype};
  }
  // Some arguments may be float32 beside 16-bit ones.
  const auto apart = [&](std::string_view name) {
    return norm ? !is_one_of(name, {"input", "grad_out"})
                : is_one_of(name, {"dtype", "logsumexp", "attn_mask"});
  };
  const DType usual = shared_dtype(call, [&](std::string_view name) {
                        return !apart(name);
                      }).value_or(DType::Float32);
  if (op.starts_with("_scaled_dot")) {
    const DType mask = dtype_of(call, "attn_mask").value_or(usual);
    require(dtype_of(call, "logsumexp").value_or(DType::Float32) == DType::Float32 &&
                (mask == usual || mask == DType::Float32),
            kMixedDTypes);
    return {usual, op.ends_with("_backward") ? usual : DType::Float32};
  }
  const DType other = shared_dtype(call, apart).value_or(usual);
  require(other == usual || other == DType::Float32 || op == "_to_copy", kMixedDTypes);
  return {norm ? usual : other, other};
}

/// Rebuilds a part with other dtypes for its inputs and outputs.
class Retyper {
 public:
  /// If `compared` is given, scalars and floats of rank 0 are first rounded to that dtype.
  Retyper(const Graph& from, const std::vector<DType>& inputs, std::vector<DType> outputs,
          MaybeDType compared)
      : from_(from), outputs_(std::move(outputs)), renamed_(from.values.size()) {
    auto dtype = inputs.begin();
    for (const ValueId id : from.inputs) {
      graph::Value value = from.values[id];
      if (value.role != graph::Role::Scalar) value.type.dtype = *dtype++;
      renamed_[id] = to_.input(value.type, value.role);
      if (compared && value.type.rank() == 0 && graph::is_float(value.type.dtype)) {
        renamed_[id] = graph::cast(to_, renamed_[id], *compared);
      }
    }
    for (const graph::Node& node : from.nodes) add(node);
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const ValueId id = from.outputs[i];
      to_.output(graph::cast(to_, renamed_[id], outputs_[i]), from.type(id).strides);
    }
  }

  Graph take() && { return std::move(to_); }

 private:
  /// An output that the part also reads stays float32 inside it, and is rounded when it is stored.
  [[nodiscard]] DType computed_dtype(ValueId id) const {
    const auto reads = [&](const graph::Node& node) {
      return std::ranges::count(node.inputs, id) > 0;
    };
    const auto output = std::ranges::find(from_.outputs, id);
    if (output == from_.outputs.end() || std::ranges::any_of(from_.nodes, reads)) {
      return from_.type(id).dtype;
    }
    return outputs_[output - from_.outputs.begin()];
  }

  void add(const graph::Node& node) {
    std::vector<ValueId> operands;
    std::vector<graph::TensorType> results;
    for (const ValueId id : node.inputs) operands.push_back(renamed_[id]);
    for (const ValueId id : node.outputs) {
      results.push_back({computed_dtype(id), from_.type(id).shape, from_.type(id).strides});
    }
    if (node.op == Opcode::View || node.op == Opcode::Take)
      results[0].dtype = to_.type(operands[0]).dtype;
    if (node.op == Opcode::Concat && graph::is_float(results[0].dtype)) {
      results[0].dtype = outputs_[0];
      for (ValueId& part : operands) part = graph::cast(to_, part, outputs_[0]);
    }
    const std::vector<ValueId> made = to_.add(node.op, operands, node.attributes, results);
    for (std::size_t i = 0; i < made.size(); ++i) renamed_[node.outputs[i]] = made[i];
  }

  const Graph& from_;
  std::vector<DType> outputs_;
  std::vector<ValueId> renamed_;
  Graph to_;
};

}  // namespace

std::optional<Call> widened(const Call& call) {
  if (std::ranges::none_of(call.arguments, is_narrow, &Argument::value) &&
      std::ranges::none_of(call.results, is_narrow)) {
    return std::nullopt;
  }
  Call wide = call;
  for (Argument& argument : wide.arguments) widen(argument.value);
  for (Value& result : wide.results) widen(result);
  return wide;
}

void narrow(Lowering& lowering, const Call& call, bool traced) {
  require(!lowering.nan_means_bad_index, "its loss is not float32");
  const auto [first, others] =
      traced ? std::pair{DType::Float32, DType::Float32} : result_dtypes(call);
  for (std::size_t i = 0; i < lowering.results.size(); ++i) {
    auto* type = std::get_if<graph::TensorType>(&lowering.results[i]);
    if (type == nullptr || !graph::is_float(type->dtype)) continue;
    type->dtype = i == 0 ? first : others;
    if (traced && i < call.results.size())
      type->dtype = float_dtype(call.results[i]).value_or(first);
  }
  const auto dtype_at = [&](const Slot& slot) {
    if (slot.kind == Slot::Result)
      return std::get<graph::TensorType>(lowering.results[slot.index]).dtype;
    return graph::parse_dtype(std::get<Tensor>(call.arguments[slot.index].value.data).dtype)
        .value_or(DType::Float32);
  };
  // PyTorch rounds a scalar to the tensor's dtype. That matters where the result is discontinuous.
  const bool compares =
      is_one_of(base_name(call.op), {"eq", "ne", "lt", "le", "gt", "ge", "fmod", "remainder"});
  for (Part& part : lowering.parts) {
    std::vector<DType> inputs(part.inputs.size());
    std::vector<DType> outputs(part.outputs.size());
    std::ranges::transform(part.inputs, inputs.begin(), dtype_at);
    std::ranges::transform(part.outputs, outputs.begin(), dtype_at);
    part.subgraph = Retyper(part.subgraph, inputs, std::move(outputs),
                            compares ? MaybeDType{promoted(call)} : std::nullopt)
                        .take();
  }
}

}  // namespace aoe::aten
