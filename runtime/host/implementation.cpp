#include "runtime/host/implementation.h"

#include <algorithm>
#include <cstring>

namespace aoe::host {

const Value& Call::argument(std::size_t index) const {
  if (!has(index)) refuse("its input {} is missing", index);
  return *inputs[index];
}

const Value& Call::input(std::size_t index) const {
  const Value& value = argument(index);
  if (value.type == 0) refuse("its input {} must be a tensor", index);
  return value;
}

const Value& Call::input(std::size_t index, std::size_t rank) const {
  const Value& value = input(index);
  if (value.shape.size() != rank) {
    refuse("its input {} must have {} axes, but its shape is {}", index, rank,
           graph::shape_text(value.shape));
  }
  return value;
}

const Value& Call::input_like(std::size_t index, std::size_t other) const {
  const Value& value = input(index);
  if (value.type != input(other).type) {
    refuse("it mixes {} and {}", onnx::type_name(input(other).type), onnx::type_name(value.type));
  }
  return value;
}

Value Call::indices(std::size_t index) const {
  if (is_floating(input(index).type)) refuse("its input {} must hold integers", index);
  return cast(input(index), kInt64);
}

Dims Call::integers(std::size_t index) const {
  const Value& given = input(index);
  const Value converted = given.type == kInt64 ? Value{} : indices(index);
  const std::span values = (given.type == kInt64 ? given : converted).as<int64_t>();
  return {values.begin(), values.end()};
}

std::vector<double> Call::reals(std::size_t index) const {
  const Value converted = cast(input(index), kDouble);
  return {converted.as<double>().begin(), converted.as<double>().end()};
}

int64_t Call::integer(std::size_t index, std::optional<int64_t> fallback) const {
  if (fallback && !has(index)) return *fallback;
  const Value& given = input(index);
  if (given.elements() != 1) refuse("its input {} must be one number", index);
  return given.type == kInt64 ? given.as<int64_t>()[0] : integers(index)[0];
}

double Call::real(std::size_t index, std::optional<double> fallback) const {
  if (fallback && !has(index)) return *fallback;
  const Value& given = input(index);
  if (given.elements() != 1) refuse("its input {} must be one number", index);
  return given.type == kFloat ? given.as<float>()[0] : reals(index)[0];
}

std::optional<Dims> ListOperand::find(const Call& call) const {
  return call.has(index) ? call.integers(index) : attribute;
}

Dims ListOperand::get(const Call& call) const {
  require(attribute || index != SIZE_MAX, "a required attribute is missing");
  return attribute ? *attribute : call.integers(index);
}

onnx::AttributeRefs attributes_of(const onnx::NodeDef& node) {
  onnx::AttributeRefs attributes;
  for (const auto& [name, attribute] : node.attributes) attributes[name] = &attribute;
  return attributes;
}

Node::Node(const onnx::NodeDef& given)
    : AttributeReader(attributes_of(given)), definition(given), opset(given.opset) {}

ListOperand Node::list(Name name, std::size_t index, int64_t since) {
  if (opset >= since) return {.index = index};
  return has(name) ? ListOperand{integers(name)} : ListOperand{};
}

Value zeros(ElementType type, Dims shape) {
  Value y = allocate(type, std::move(shape));
  std::memset(y.data.get(), 0, y.bytes());
  return y;
}

Value filled(const Value& element, Dims shape) {
  require(element.elements() > 0, "its value is empty");
  Value y = allocate(element.type, std::move(shape));
  with_width(element_bytes(y.type), [&]<class T>(T) {
    const T value = element.as<T>()[0];
    T* out = y.as<T>().data();
    const int64_t count = y.elements();
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) out[i] = value;
  });
  return y;
}

Value integer_tensor(const Dims& values, std::optional<Dims> shape) {
  Value y = allocate(kInt64, shape ? *std::move(shape) : Dims{std::ssize(values)});
  std::ranges::copy(values, y.as<int64_t>().begin());
  return y;
}

Value real_tensor(const std::vector<double>& values, Dims shape, ElementType type) {
  const Value y = allocate(kDouble, std::move(shape));
  std::ranges::copy(values, y.as<double>().begin());
  return cast(y, type);
}

void broadcast_into(Dims& shape, const Dims& other) {
  if (shape.size() < other.size()) shape.insert(shape.begin(), other.size() - shape.size(), 1);
  for (std::size_t back = 1; back <= other.size(); ++back) {
    int64_t& size = shape[shape.size() - back];
    const int64_t wanted = other[other.size() - back];
    if (size == 1) size = wanted;
    if (wanted != 1 && wanted != size) {
      refuse("the shapes {} and {} do not broadcast", graph::shape_text(shape),
             graph::shape_text(other));
    }
  }
}

void refuse_index(int64_t index, int64_t size) {
  refuse("the index {} is out of range for an axis of size {}", index, size);
}

}  // namespace aoe::host
