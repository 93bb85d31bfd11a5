// Reads a node's attributes, and notes which ones were read.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/onnx/definition.h"

namespace aoe::onnx {

using AttributeRefs = std::map<std::string_view, const AttributeDef*>;

/// Calling `has` counts as reading.
class AttributeReader {
 public:
  using Name = std::string_view;

  explicit AttributeReader(AttributeRefs attributes) : attributes_(std::move(attributes)) {}

  bool has(Name name);
  /// These read an attribute. Without a fallback, the attribute is required.
  std::int64_t integer(Name name, std::optional<std::int64_t> fallback = {});
  bool flag(Name name, bool fallback = false);
  double real(Name name, std::optional<double> fallback = {});
  Dims integers(Name name, std::optional<Dims> fallback = {});
  std::vector<double> reals(Name name);
  std::string text(Name name);
  std::vector<std::string> texts(Name name);
  /// Reads a string that must be one of `options`. The first option is the default.
  std::string_view choice(Name name, std::initializer_list<std::string_view> options);
  const TensorDef& tensor(Name name);
  const GraphDef& branch(Name name);

  void refuse_unread_attributes() const;

 protected:
  // NOLINTBEGIN(readability-identifier-naming): only `NodeContext` shares these.
  AttributeRefs attributes_;
  std::set<std::string_view> seen_attributes_;
  // NOLINTEND(readability-identifier-naming)

 private:
  template <class T>
  const T& get(Name name, std::string_view kind);
};

}  // namespace aoe::onnx
