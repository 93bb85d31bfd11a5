#include "frontend/t1/first_valid.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>

#include "search/random.h"

namespace aoe::t1 {
namespace {

/// Each of the two searches gives up after this much work. An attempt costs a fixed amount, and one
/// more for each list item in its conditions.
constexpr std::size_t kWorkOfAttempt = 128;
constexpr std::size_t kMostWork = 200'000 * kWorkOfAttempt;

bool holds_counting(const Expression& condition, std::span<const Value> values, std::size_t& work) {
  try {
    return condition.evaluate(values, work).truth();
  } catch (const ArithmeticError&) {
    return false;
  }
}

/// Backtracking with conflict-directed backjumping: it checks a condition as soon as its variables
/// are set, and after a dead end goes straight back to a variable that had a part in it.
class Backtracker {
 public:
  Backtracker(const std::vector<Variable>& variables, const std::vector<Expression>& conditions)
      : variables_(variables), order_(variables.size()), due_(variables.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_partition(order_, [&](std::size_t i) { return variables[i].preferred; });
    for (const Variable& variable : variables) values.push_back(variable.values.front());
    for (const Expression& condition : conditions) {
      std::size_t depth = 0;
      for (std::size_t i = 0; i < order_.size(); ++i) {
        if (std::ranges::binary_search(condition.reads(), order_[i])) depth = i;
      }
      due_[depth].push_back(&condition);
    }
  }

  /// Nothing on success. Otherwise, the variables that ruled out the values from this depth on.
  std::optional<std::set<std::size_t>> assign(std::size_t depth) {
    if (depth == order_.size()) return std::nullopt;
    const std::size_t variable = order_[depth];
    std::set<std::size_t> blamed;
    for (const Value& value : variables_[variable].values) {
      work += kWorkOfAttempt;
      if (work > kMostWork) return std::set<std::size_t>{};
      values[variable] = value;
      const auto broken = std::ranges::find_if(due_[depth], [&](const Expression* condition) {
        return !holds_counting(*condition, values, work);
      });
      if (broken != due_[depth].end()) {
        last_broken = *broken;
        blamed.insert(last_broken->reads().begin(), last_broken->reads().end());
        continue;
      }
      auto deeper = assign(depth + 1);
      if (!deeper || !deeper->contains(variable)) return deeper;
      blamed.merge(*deeper);
    }
    blamed.erase(variable);
    return blamed;
  }

  Value::List values;
  std::size_t work = 0;
  const Expression* last_broken = nullptr;

 private:
  const std::vector<Variable>& variables_;
  std::vector<std::size_t> order_;
  std::vector<std::vector<const Expression*>> due_;  ///< The conditions to check at each depth.
};

}  // namespace

bool holds(const Expression& condition, std::span<const Value> values) {
  std::size_t work = 0;
  return holds_counting(condition, values, work);
}

Value::List first_valid(const std::vector<Variable>& variables,
                        const std::vector<Expression>& conditions) {
  Backtracker backtracker(variables, conditions);
  Value::List& values = backtracker.values;
  if (!backtracker.assign(0)) return values;
  if (backtracker.work <= kMostWork) {
    throw std::invalid_argument(
        backtracker.last_broken->explain("no combination meets it and the other conditions"));
  }
  // Backtracking is slow on a condition that reads many knobs, where random draws may not be.
  search::Random random(0);
  for (std::size_t work = 0; work < kMostWork; work += kWorkOfAttempt) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = variables[i].values[random.below(variables[i].values.size())];
    }
    const auto met = [&](const Expression& condition) {
      return holds_counting(condition, values, work);
    };
    if (std::ranges::all_of(conditions, met)) return values;
  }
  const Expression* const blamed = backtracker.last_broken;
  throw std::invalid_argument((blamed != nullptr ? *blamed : conditions.front())
                                  .explain("no combination was found that meets it and the other "
                                           "conditions. Give each knob a Default"));
}

}  // namespace aoe::t1
