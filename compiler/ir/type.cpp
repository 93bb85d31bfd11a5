#include "compiler/ir/type.h"

#include <fmt/format.h>

#include <array>
#include <stdexcept>

namespace aoe::compiler::ir {

Type type_of(graph::DType dtype) {
  switch (dtype) {
      // clang-format off
    case graph::DType::Float32:  return kFloat32;
    case graph::DType::Float16:  return kFloat16;
    case graph::DType::BFloat16: return kBFloat16;
    case graph::DType::Int64:    return kInt64;
    case graph::DType::Int32:    return kInt32;
    case graph::DType::Int8:     return kInt8;
    case graph::DType::Uint8:
    case graph::DType::Bool:     return kUInt8;
      // clang-format on
  }
  throw std::logic_error("invalid dtype");
}

std::string type_name(Type type) {
  constexpr std::array kKinds{"void", "index", "int", "uint", "float", "bfloat", "mask"};
  std::string name = kKinds.at(static_cast<std::size_t>(type.kind));
  if (type.kind > Type::Kind::Index) name += std::to_string(type.bits);
  if (type.is_vector()) name += fmt::format("x{}", type.lanes);
  return type.is_pointer ? name + "*" : name;
}

Type common_type(Type a, Type b) {
  if (a == b) return a;
  if (a.is_number() && b.is_number()) {
    if (b == kIndex || b == a.element()) return a;
    if (a == kIndex || a == b.element()) return b;
  }
  type_error("the operands must have a common type", a, b);
}

void type_error(std::string_view rule, Type found, Type other) {
  throw std::logic_error(fmt::format("type error in a generated kernel: {}, but got {}{}", rule,
                                     type_name(found),
                                     other == kVoid ? "" : " and " + type_name(other)));
}

}  // namespace aoe::compiler::ir
