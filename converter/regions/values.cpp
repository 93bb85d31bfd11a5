#include "converter/regions/values.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "target/cores.h"

namespace aoe::regions {
namespace {

/// The version of the operators that `NodeWriter` makes.
constexpr std::int64_t kWrittenOpset = 21;

std::optional<Dims> integers_of(const host::Value& value) {
  const auto copied = [](auto numbers) { return Dims(numbers.begin(), numbers.end()); };
  if (value.type == kInt64) return copied(value.as<std::int64_t>());
  if (value.type == kInt32) return copied(value.as<std::int32_t>());
  if (value.type == kBool) return copied(value.as<std::uint8_t>());
  return std::nullopt;
}

}  // namespace

std::optional<Extents> Facts::known_elements() const {
  if (!elements) return std::nullopt;
  Extents all;
  for (const std::optional<Extent>& element : *elements) {
    if (!element) return std::nullopt;
    all.push_back(*element);
  }
  return all;
}

std::string Values::add(const std::string& wanted) {
  std::string name = wanted;
  for (std::size_t number = facts_.size(); name.empty() || !facts_.try_emplace(name).second;
       ++number)
    name = fmt::format("{}#{}", wanted, number);
  return name;
}

void Values::set_constant(const std::string& name, onnx::TensorDef tensor) {
  Facts& facts = facts_.at(name) = {tensor.type, Extents(tensor.shape.begin(), tensor.shape.end())};
  const bool followed = tensor.type == kInt64 || tensor.type == kInt32 || tensor.type == kBool;
  if (followed && graph::contiguous(tensor.shape).elements() <= kMostFollowedElements) {
    const Dims numbers = integers_of(host::value_of(tensor)).value_or(Dims{});
    facts.elements.emplace(numbers.begin(), numbers.end());
  }
  tensor.name = name;
  facts.tensor = std::move(tensor);
}

void Values::set_elements(const std::string& name, onnx::ElementType type, const Dims& shape,
                          PartialExtents elements) {
  Facts& facts = facts_.at(name) = {type, Extents(shape.begin(), shape.end()), std::move(elements)};
  if (const auto numbers = fixed_shape(facts.known_elements()))
    set_constant(name, host::tensor_of(integer_tensor(type, shape, *numbers)));
}

std::string Values::add_sizes(const Extents& sizes, const std::optional<Dims>& shape) {
  std::string name = add("sizes");
  set_elements(name, kInt64, shape.value_or(Dims{std::ssize(sizes)}), {sizes.begin(), sizes.end()});
  return name;
}

host::Value Values::contents(const std::string& constant) {
  // A chain of nodes may be too long to recurse along.
  for (Names pending{constant}; !pending.empty();) {
    const Facts& facts = facts_.at(pending.back());
    if (facts.tensor) {
      pending.pop_back();
      continue;
    }
    const NodeDef& node = *facts.producer;
    const std::size_t waiting = pending.size();
    for (const std::string& name : node.inputs) {
      if (!name.empty() && !facts_.at(name).tensor) pending.push_back(name);
    }
    if (pending.size() > waiting) continue;
    const std::vector<host::Value> results = evaluate(node);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!node.outputs[i].empty()) facts_.at(node.outputs[i]).tensor = host::tensor_of(results[i]);
    }
  }
  return host::value_of(facts_.at(constant).tensor.value());
}

std::vector<host::Value> Values::evaluate(const NodeDef& node_of_constants) {
  const Names& names = node_of_constants.inputs;
  std::vector<host::Value> operands(names.size());
  std::vector<const host::Value*> inputs(names.size());
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (!names[i].empty()) inputs[i] = &(operands[i] = contents(names[i]));
  }
  std::vector<host::Value> outputs(node_of_constants.outputs.size());
  static const runtime::Threading threading{runtime::Pool::Tbb, target::usable_cores()};
  host::make_operator(node_of_constants)(inputs, outputs, threading);
  return outputs;
}

std::optional<Dims> Values::integers(const NodeDef& node, std::size_t index) {
  const Facts* facts = input(node, index);
  if (facts == nullptr || !facts->is_constant()) return std::nullopt;
  return integers_of(contents(node.inputs[index]));
}

const Facts* Values::input(const NodeDef& node, std::size_t index) const {
  if (index >= node.inputs.size() || node.inputs[index].empty()) return nullptr;
  return &facts_.at(node.inputs[index]);
}

std::optional<Dims> fixed_shape(const std::optional<Extents>& shape) {
  if (!shape) return std::nullopt;
  Dims sizes;
  for (const Extent& extent : *shape) {
    const std::optional<std::int64_t> size = extent.constant();
    if (!size) return std::nullopt;
    sizes.push_back(*size);
  }
  return sizes;
}

host::Value integer_tensor(onnx::ElementType type, const Dims& shape, const Dims& numbers) {
  host::Value value = host::allocate(type, shape);
  if (type == kInt64) std::ranges::copy(numbers, value.as<std::int64_t>().begin());
  if (type == kInt32) std::ranges::copy(numbers, value.as<std::int32_t>().begin());
  if (type == kBool) std::ranges::copy(numbers, value.data.get());
  return value;
}

std::string op_of(const NodeDef& node) {
  const auto& [domain, name, overload] = node.op;
  return domain.empty() ? name : domain + '.' + name;
}

const onnx::GraphDef& body_of(const NodeDef& node, std::string_view name) {
  const auto body = attribute_or<std::shared_ptr<onnx::GraphDef>>(node, name, nullptr);
  if (!body) throw std::invalid_argument(fmt::format("its attribute {} must be a graph", name));
  return *body;
}

std::string NodeWriter::add(const std::string& op, Names inputs, onnx::AttributeDefs attributes,
                            const std::string& output) const {
  std::string result = output.empty() ? values.add(name + '/' + op) : output;
  take({{"", op, ""}, name, std::move(inputs), {result}, std::move(attributes), kWrittenOpset});
  return result;
}

}  // namespace aoe::regions
