#include "frontend/aten/single_call/builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace aoe::aten {
namespace {

/// Keeps the arithmetic on attributes far from overflow.
constexpr std::int64_t kMaxInteger = std::int64_t{1} << 31;

[[noreturn]] void refuse(const std::string& reason) { throw std::invalid_argument(reason); }

std::int64_t bounded(std::int64_t value) {
  require(value > -kMaxInteger && value < kMaxInteger, "an integer argument is too large");
  return value;
}

}  // namespace

std::size_t CallBuilder::index_of(Name name) const {
  const auto found = std::ranges::find(call_.arguments, name, &Argument::name);
  if (found == call_.arguments.end()) refuse(fmt::format("it has no argument {}", name));
  return static_cast<std::size_t>(found - call_.arguments.begin());
}

template <class T>
const T& CallBuilder::get(Name name) const {
  const T* value = call_.arguments[index_of(name)].value.get<T>();
  if (value == nullptr) refuse(fmt::format("its argument {} has an unexpected type", name));
  return *value;
}

bool CallBuilder::has(Name name) const {
  const Value* value = find_argument(call_, name);
  return value != nullptr && !value->none();
}

bool CallBuilder::is_tensor(Name name) const {
  return has(name) && find_argument(call_, name)->get<Tensor>() != nullptr;
}

TensorType CallBuilder::tensor(Name name, DType dtype) const {
  const auto& tensor = get<Tensor>(name);
  TensorType type = plain_type(tensor, device_);
  if (type.dtype != dtype) {
    refuse(fmt::format("a tensor is {}, not {}", tensor.dtype, graph::dtype_name(dtype)));
  }
  require(type.elements() > 0, "a tensor is empty");
  return type;
}

TensorType CallBuilder::any_tensor(Name name) const {
  return tensor(name, graph::parse_dtype(get<Tensor>(name).dtype).value_or(DType::Float32));
}

TensorType CallBuilder::traced_result(std::size_t index) const {
  const Tensor* tensor =
      index < call_.results.size() ? call_.results[index].get<Tensor>() : nullptr;
  require(tensor != nullptr, "nothing uses its result");
  return plain_type(*tensor);
}

TensorType CallBuilder::shaped(Name name, const Dims& shape) const {
  TensorType type = tensor(name);
  require(type.shape == shape, fmt::format("its argument {} has an unexpected shape", name));
  return type;
}

bool CallBuilder::flag(Name name) const { return get<bool>(name); }

std::int64_t CallBuilder::integer(Name name) const { return bounded(get<std::int64_t>(name)); }

Dims CallBuilder::integers(Name name) const {
  Dims values;
  for (const Value& item : get<List>(name)) {
    if (const auto* on = item.get<bool>()) values.push_back(*on ? 1 : 0);
    if (const auto* value = item.get<std::int64_t>()) values.push_back(bounded(*value));
  }
  require(values.size() == get<List>(name).size());
  return values;
}

Dims CallBuilder::integers(Name name, std::size_t count, std::int64_t least) const {
  Dims values = integers(name);
  if (values.size() == 1) values = Dims(count, values.front());
  require(values.size() == count && std::ranges::min(values) >= least);
  return values;
}

const std::string& CallBuilder::text(Name name) const { return get<std::string>(name); }

bool CallBuilder::equals(Name name, double value) const { return get<Scalar>(name).value == value; }

double CallBuilder::number(Name name) const {
  const double value = get<Scalar>(name).value;
  if (!selects_kernel(call_.op, value))
    throw std::logic_error(call_.op + " read a run-time scalar");
  return value;
}

Graph& CallBuilder::part() { return lowering_.parts.emplace_back().subgraph; }

ValueId CallBuilder::read(Name name, const TensorType& type) {
  Part& latest = lowering_.parts.back();
  latest.inputs.push_back({Slot::Argument, index_of(name)});
  return latest.subgraph.input(type);
}

ValueId CallBuilder::scalar(Name name) {
  static_cast<void>(get<Scalar>(name));
  Part& latest = lowering_.parts.back();
  latest.scalars.push_back(index_of(name));
  return latest.subgraph.scalar();
}

void CallBuilder::result(std::size_t index, const TensorType& type, ValueId value,
                         const Dims& strides) {
  declare(index, type);
  Part& latest = lowering_.parts.back();
  latest.outputs.push_back({Slot::Result, index});
  latest.subgraph.output(value, strides);
}

void CallBuilder::result(std::size_t index, const TensorType& type, ValueId value) {
  result(index, type, value, type.strides);
}

void CallBuilder::update(Name name, ValueId value, const Dims& strides) {
  Part& latest = lowering_.parts.back();
  latest.outputs.push_back({Slot::Argument, index_of(name)});
  latest.subgraph.output(value, strides);
}

void CallBuilder::declare(std::size_t index, Result result) {
  lowering_.results.resize(std::max(lowering_.results.size(), index + 1));
  lowering_.results[index] = std::move(result);
}

Dims CallBuilder::output_mask(std::size_t count) {
  Dims mask = integers("output_mask");
  require(mask.size() == count);
  lowering_.mask = index_of("output_mask");
  lowering_.results.resize(count);
  return mask;
}

}  // namespace aoe::aten
