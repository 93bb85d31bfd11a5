#include "frontend/onnx/attribute_reader.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/onnx/refuse.h"

namespace aoe::onnx {

bool AttributeReader::has(Name name) {
  const auto found = attributes_.find(name);
  if (found != attributes_.end()) seen_attributes_.insert(found->first);
  return found != attributes_.end();
}

template <class T>
const T& AttributeReader::get(Name name, std::string_view kind) {
  if (!has(name)) refuse("its attribute {} is missing", name);
  const T* value = std::get_if<T>(&attributes_.at(name)->value);
  if (value == nullptr) refuse("its attribute {} must be {}", name, kind);
  return *value;
}

std::int64_t AttributeReader::integer(Name name, std::optional<std::int64_t> fallback) {
  return fallback && !has(name) ? *fallback : get<std::int64_t>(name, "an integer");
}

bool AttributeReader::flag(Name name, bool fallback) {
  return integer(name, fallback ? 1 : 0) != 0;
}

double AttributeReader::real(Name name, std::optional<double> fallback) {
  // ONNX's defaults are float32, like the values in a file.
  return fallback && !has(name) ? static_cast<float>(*fallback) : get<double>(name, "a float");
}

Dims AttributeReader::integers(Name name, std::optional<Dims> fallback) {
  return fallback && !has(name) ? *std::move(fallback) : get<Dims>(name, "a list of integers");
}

std::vector<double> AttributeReader::reals(Name name) {
  return get<std::vector<double>>(name, "a list of floats");
}

std::string AttributeReader::text(Name name) { return get<std::string>(name, "a string"); }

std::vector<std::string> AttributeReader::texts(Name name) {
  return get<std::vector<std::string>>(name, "a list of strings");
}

std::string_view AttributeReader::choice(Name name,
                                         std::initializer_list<std::string_view> options) {
  if (!has(name)) return *options.begin();
  const std::string given = text(name);
  const auto* found = std::ranges::find(options, given);
  if (found == options.end()) {
    refuse("its attribute {} is {}; supported: {}", name, quote(given),
           fmt::format("{}", fmt::join(options.begin(), options.end(), ", ")));
  }
  return *found;
}

const TensorDef& AttributeReader::tensor(Name name) { return get<TensorDef>(name, "a tensor"); }

const GraphDef& AttributeReader::branch(Name name) {
  return *get<std::shared_ptr<GraphDef>>(name, "a graph");
}

void AttributeReader::refuse_unread_attributes() const {
  for (const auto& [name, attribute] : attributes_) {
    if (!seen_attributes_.contains(name)) {
      refuse("its attribute {} is not supported", quote(name));
    }
  }
}

}  // namespace aoe::onnx
