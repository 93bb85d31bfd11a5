#include "frontend/onnx/definition.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "support/text.h"

namespace aoe::onnx {
namespace {

constexpr auto kTypeNames = std::to_array<std::string_view>(
    {"undefined",      "float32",    "uint8",          "int8",       "uint16",    "int16",
     "int32",          "int64",      "string",         "bool",       "float16",   "float64",
     "uint32",         "uint64",     "complex64",      "complex128", "bfloat16",  "float8e4m3fn",
     "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",      "float4e2m1",
     "float8e8m0",     "uint2",      "int2",           "float6e2m3", "float6e3m2"});

std::string shown(std::string_view text) {
  constexpr std::size_t kMaxBytes = 200;
  return support::escape_line(text.substr(0, kMaxBytes)) + (text.size() > kMaxBytes ? "..." : "");
}

}  // namespace

std::optional<DType> dtype_of(ElementType type) { return graph::parse_dtype(type_name(type)); }

ElementType element_type(DType dtype) {
  return std::ranges::find(kTypeNames, graph::dtype_name(dtype)) - kTypeNames.begin();
}

std::string type_name(ElementType type) {
  if (type < 0 || type >= std::ssize(kTypeNames)) return fmt::format("type {}", type);
  return std::string(kTypeNames.at(type));
}

std::string quote(std::string_view text) { return '"' + shown(text) + '"'; }

std::string operator_name(const OperatorId& op) {
  const auto& [domain, name, overload] = op;
  return shown(domain.empty() ? name : domain + "." + name);
}

std::string node_name(const NodeDef& node) {
  return quote(node.name.empty() && !node.outputs.empty() ? node.outputs.front() : node.name);
}

std::string node_title(const NodeDef& node) {
  return fmt::format("{} node {}", operator_name(node.op), node_name(node));
}

std::string in_node(const NodeDef& node, std::string_view cause) {
  return fmt::format("{}: {}", node_title(node), cause);
}

}  // namespace aoe::onnx
