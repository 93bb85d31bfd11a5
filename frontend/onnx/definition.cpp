#include "frontend/onnx/definition.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

namespace aoe::onnx {
namespace {

constexpr auto kTypeNames = std::to_array<std::string_view>(
    {"undefined",      "float32",    "uint8",          "int8",       "uint16",    "int16",
     "int32",          "int64",      "string",         "bool",       "float16",   "float64",
     "uint32",         "uint64",     "complex64",      "complex128", "bfloat16",  "float8e4m3fn",
     "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",      "float4e2m1",
     "float8e8m0",     "uint2",      "int2",           "float6e2m3", "float6e3m2"});

constexpr std::size_t kMaxShownBytes = 200;

/// The bytes of the UTF-8 character that `text` begins with, or 0.
std::size_t character_length(std::string_view text) {
  const auto byte = [&](std::size_t i) { return static_cast<unsigned char>(text[i]); };
  const auto length = static_cast<std::size_t>(std::countl_one(byte(0)));
  if (length == 0) return 1;
  if (length == 1 || length > std::min<std::size_t>(4, text.size())) return 0;
  std::uint32_t point = byte(0) & (0x7FU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    if (std::countl_one(byte(i)) != 1) return 0;
    point = point << 6U | (byte(i) & 0x3FU);
  }
  constexpr std::array<std::uint32_t, 3> kLeast{0x80, 0x800, 0x10000};
  const bool surrogate = point >= 0xD800 && point < 0xE000;
  return point >= kLeast.at(length - 2) && point <= 0x10FFFF && !surrogate ? length : 0;
}

/// The same, but 0 for a control character.
std::size_t printable_length(std::string_view text) {
  const bool control =
      text < " " || text.starts_with('\x7F') || (text >= "\xC2\x80" && text < "\xC2\xA0");
  return control ? 0 : character_length(text);
}

std::string shown(std::string_view text) {
  std::string safe;
  while (!text.empty() && safe.size() < kMaxShownBytes) {
    const std::size_t length = printable_length(text);
    safe += length > 0 ? text.substr(0, length) : "?";
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return text.empty() ? safe : safe + "...";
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

bool is_utf8(std::string_view text) {
  while (!text.empty() && character_length(text) > 0) text.remove_prefix(character_length(text));
  return text.empty();
}

bool is_printable(std::string_view text) {
  while (!text.empty() && printable_length(text) > 0) text.remove_prefix(printable_length(text));
  return text.empty();
}

std::string quote(std::string_view text) { return '"' + shown(text) + '"'; }

std::string operator_name(const OperatorId& op) {
  const auto& [domain, name, overload] = op;
  return shown(domain.empty() ? name : domain + "." + name);
}

std::string node_name(const NodeDef& node) {
  return quote(node.name.empty() && !node.outputs.empty() ? node.outputs.front() : node.name);
}

}  // namespace aoe::onnx
