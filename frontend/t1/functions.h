// The functions that an expression may call: some of Python's built-in ones, and some of `math`.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "frontend/t1/value.h"

namespace aoe::t1 {

struct Function {
  std::size_t least_arguments = 1;
  std::size_t most_arguments = 1;
  Value (*call)(const Value::List& arguments) = nullptr;
};

/// Throws `std::invalid_argument`, listing the functions, if there is none of that name.
const Function& function_named(std::string_view name);

}  // namespace aoe::t1
