#include "frontend/aten/call.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

namespace aoe::aten {
namespace {

template <class T, class V>
void collect(V& value, std::vector<T*>& found) {
  if (auto* item = std::get_if<std::remove_const_t<T>>(&value.data)) found.push_back(item);
  if (auto* list = std::get_if<List>(&value.data)) {
    for (auto& item : *list) collect(item, found);
  }
}

template <class T, class C>
std::vector<T*> collect_all(C& call) {
  std::vector<T*> found;
  for (auto& argument : call.arguments) collect(argument.value, found);
  for (auto& result : call.results) collect(result, found);
  return found;
}

}  // namespace

graph::TensorType plain_type(const Tensor& tensor, std::string_view device) {
  using Refused = std::invalid_argument;
  if (tensor.device != device) {
    throw Refused(device == kCpu ? "it runs on " + tensor.device + ", not the CPU"
                                 : "its tensors are on different devices");
  }
  if (!tensor.special.empty()) throw Refused("a tensor is not plain: " + tensor.special);
  const auto dtype = graph::parse_dtype(tensor.dtype);
  if (!dtype) throw Refused("a tensor is " + tensor.dtype + ", not float32");
  graph::TensorType type{*dtype, tensor.shape, tensor.strides};
  graph::validate(type);
  return type;
}

const Value* find_argument(const Call& call, std::string_view name) {
  const auto found = std::ranges::find(call.arguments, name, &Argument::name);
  return found == call.arguments.end() ? nullptr : &found->value;
}

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

std::vector<const Tensor*> tensors_of(const Call& call) { return collect_all<const Tensor>(call); }

std::string_view device_of(const Call& call) {
  const auto on_cuda = [](const Tensor* tensor) { return tensor->device == kCuda; };
  return std::ranges::any_of(tensors_of(call), on_cuda) ? kCuda : kCpu;
}

std::vector<Scalar*> scalars_of(Call& call) { return collect_all<Scalar>(call); }

bool selects_kernel(std::string_view op, double scalar) {
  return scalar == 0 || scalar == 1 || op.starts_with("aten.pow") ||
         op.starts_with("aten.leaky_relu_backward") ||
         op.find("upsample_") != std::string_view::npos;
}

std::string describe(const Call& call) {
  std::vector<const Tensor*> tensors;
  for (const Argument& argument : call.arguments) collect(argument.value, tensors);
  std::vector<std::string> shapes;
  shapes.reserve(tensors.size());
  for (const Tensor* tensor : tensors) shapes.push_back(graph::shape_text(tensor->shape));
  return fmt::format("{}({})", call.op, fmt::join(shapes, ", "));
}

}  // namespace aoe::aten
