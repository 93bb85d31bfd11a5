// Splits an expression into Python's tokens.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/t1/value.h"

namespace aoe::t1 {

struct Token {
  std::string_view text;  ///< Part of the expression. A name keeps its dots, as in `math.ceil`.
  std::optional<Value> literal;
};

/// The last token is empty. Throws `std::invalid_argument` on a malformed number or string.
std::vector<Token> split_tokens(std::string_view expression);

/// Whether it can name a variable, in Python and in C.
bool is_identifier(std::string_view text);

}  // namespace aoe::t1
