#include "frontend/t1/configuration_space.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "frontend/t1/first_valid.h"
#include "search/moves.h"
#include "support/digest.h"

namespace aoe::t1 {
namespace {

bool is_ordered(const Parameter& parameter) {
  return parameter.values.front().kind() == Value::Kind::Integer;
}

/// A stored tiling is words of "name=value", so spaces in a value are written as in a URL.
std::string label_of(const Value& value) {
  std::string label;
  for (const char c : value.spelling()) {
    label += c == ' ' || c == '%' ? fmt::format("%{:02X}", int{c}) : std::string(1, c);
  }
  return label;
}

search::Knob knob_of(const Parameter& parameter) {
  search::Knob knob{parameter.name};
  for (const Value& value : parameter.values) {
    knob.values.push_back(is_ordered(parameter) ? value.integer() : std::ssize(knob.values));
    if (!is_ordered(parameter)) knob.labels.push_back(label_of(value));
  }
  std::ranges::sort(knob.values);
  return knob;
}

/// The given default comes first, or for a number the values nearest to it.
Value::List in_order_of_preference(const Parameter& parameter) {
  Value::List values = parameter.values;
  if (const std::optional<Value>& wanted = parameter.given_default) {
    std::ranges::stable_sort(values, {}, [&](const Value& value) {
      if (value.is_number()) return std::abs(value.number() - wanted->number());
      return value == *wanted ? 0.0 : 1.0;
    });
  }
  return values;
}

}  // namespace

Names names_of(const std::vector<Parameter>& parameters, const Sizes& sizes) {
  Names names;
  for (const Parameter& parameter : parameters) names.push_back(parameter.name);
  for (const auto& [name, size] : sizes) names.push_back(name);
  return names;
}

Value::List values_of(const Sizes& sizes) {
  Value::List values;
  for (const auto& [name, size] : sizes) values.emplace_back(size);
  return values;
}

ConfigurationSpace::ConfigurationSpace(std::vector<Parameter> parameters, Sizes sizes,
                                       std::vector<Expression> conditions)
    : parameters_(std::move(parameters)),
      sizes_(std::move(sizes)),
      conditions_(std::move(conditions)) {
  std::vector<Variable> variables;
  for (const Parameter& parameter : parameters_) {
    variables.push_back({in_order_of_preference(parameter), parameter.given_default.has_value()});
  }
  for (const auto& [name, size] : sizes_) variables.push_back({{Value(size)}, true});
  const Value::List chosen = first_valid(variables, conditions_);
  for (const Parameter& parameter : parameters_) {
    const Value& value = chosen[default_.size()];
    const auto place = std::ranges::find(parameter.values, value) - parameter.values.begin();
    default_.push_back(is_ordered(parameter) ? value.integer() : place);
  }
}

Names ConfigurationSpace::names() const { return names_of(parameters_, sizes_); }

Value::List ConfigurationSpace::values_of(const search::Tiling& tiling) const {
  Value::List values;
  values.reserve(parameters_.size() + sizes_.size());
  for (const Parameter& parameter : parameters_) {
    const std::int64_t code = tiling[values.size()];
    values.push_back(is_ordered(parameter) ? Value(code)
                                           : parameter.values[static_cast<std::size_t>(code)]);
  }
  for (const auto& [name, size] : sizes_) values.emplace_back(size);
  return values;
}

bool ConfigurationSpace::allows(const search::Tiling& tiling) const {
  const Value::List values = values_of(tiling);
  return std::ranges::all_of(conditions_,
                             [&](const Expression& one) { return holds(one, values); });
}

search::Space ConfigurationSpace::search_space() const {
  search::Space space{.starts = {default_}};
  for (const Parameter& parameter : parameters_) space.knobs.push_back(knob_of(parameter));
  space.valid = [this](const search::Tiling& tiling) { return allows(tiling); };
  return space;
}

double ConfigurationSpace::estimate_count() const {
  constexpr std::size_t kSample = 100'000;
  const search::Space space = search_space();
  const double all = search::combinations(space);
  const auto looked_at = static_cast<std::size_t>(std::min<double>(all, kSample));
  search::Random random(0);
  double valid = 0;
  for (std::size_t i = 0; i < looked_at; ++i) {
    if (all > kSample ? search::draw(space, random) : search::combination(space, i)) ++valid;
  }
  return std::max(1.0, valid * all / static_cast<double>(looked_at));
}

std::string ConfigurationSpace::digest() const {
  std::vector<std::string> lines;
  for (const Parameter& parameter : parameters_) {
    const search::Knob knob = knob_of(parameter);
    const std::set<std::string> labels(knob.labels.begin(), knob.labels.end());
    lines.push_back(
        fmt::format("{}={} {}", knob.name, fmt::join(knob.values, " "), fmt::join(labels, " ")));
  }
  for (const Expression& condition : conditions_) lines.push_back(condition.text());
  std::ranges::sort(lines);
  return support::digest(fmt::to_string(fmt::join(lines, "\n")));
}

}  // namespace aoe::t1
