// Finds one combination that meets a problem's conditions, without enumerating its space.
#pragma once

#include <span>
#include <vector>

#include "frontend/t1/expression.h"

namespace aoe::t1 {

struct Variable {
  Value::List values;      ///< The most wanted first.
  bool preferred = false;  ///< Change the others before this one.
};

/// A condition that divides by zero, or the like, does not hold.
bool holds(const Expression& condition, std::span<const Value> values);

/// Returns a value for each variable. Throws `std::invalid_argument` if it finds none.
Value::List first_valid(const std::vector<Variable>& variables,
                        const std::vector<Expression>& conditions);

}  // namespace aoe::t1
