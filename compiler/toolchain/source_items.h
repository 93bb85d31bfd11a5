// Splits a generated C source into its top-level items, so that several sources can share a
// translation unit and the functions that they have in common.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace aoe::toolchain {

struct SourceItem {
  enum class Kind : std::uint8_t {
    Helper,    ///< A type, a macro or an inline function. It generates no code by itself.
    Function,  ///< A `NOINLINE` function.
    Export,    ///< A definition of one of the symbols of `runtime/abi.h`.
  };
  Kind kind = Kind::Helper;
  /// A function's symbol is a digest of its code, which does not depend on its name or on the
  /// numbers of its variables. An export's symbol is its name and the source's `tag`.
  std::string symbol;
  std::string name;  ///< Of an export, in the source.
  std::string text;  ///< It uses symbols in place of names, and a function is no longer static.

  /// Of a function.
  [[nodiscard]] std::string declaration() const { return text.substr(0, text.find('{')) + ";\n"; }
};

std::vector<SourceItem> split_source(std::string_view source, std::string_view tag);

}  // namespace aoe::toolchain
