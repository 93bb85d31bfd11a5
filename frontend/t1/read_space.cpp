// Reads `Sizes` and `ConfigurationSpace`.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "frontend/t1/first_valid.h"
#include "frontend/t1/readers.h"
#include "frontend/t1/tokens.h"
#include "support/text.h"

namespace aoe::t1 {
namespace {

enum class KnobType : std::uint8_t { Int, Uint, Float, Double, Bool, String };

void check_name(const Field& field, const std::string& name, const Names& taken) {
  if (!is_identifier(name)) {
    field.refuse(fmt::format("has the name \"{}\", which is not one that a macro can have", name));
  }
  if (std::ranges::count(taken, name) > 0) {
    field.refuse(fmt::format("has the name {}, which is taken", name));
  }
}

Sizes read_sizes(const Field& root, const Sizes& overrides, const Names& reserved) {
  Sizes sizes;
  if (const auto section = root.find("Sizes")) {
    if (!section->json().is_object()) section->refuse(R"(must be an object, as {"N": 4096} is)");
    for (const auto& member : section->json().items()) {
      check_name(*section, member.key(), reserved);
      sizes[member.key()] = section->at(member.key().c_str()).count(0);
    }
  }
  for (const auto& [name, size] : overrides) {
    if (!sizes.contains(name)) {
      root.refuse(sizes.empty() ? fmt::format("has no Sizes, so --size cannot set {}", name)
                                : fmt::format("has no size {}. Its Sizes are {}", name,
                                              fmt::join(names_of({}, sizes), ", ")));
    }
    sizes[name] = size;
  }
  return sizes;
}

KnobType type_of(const Field& knob, const Value::List& values) {
  if (const auto type = knob.find("Type")) {
    return static_cast<KnobType>(
        type->one_of({"int", "uint", "float", "double", "bool", "string"}));
  }
  switch (std::ranges::max(values, {}, &Value::kind).kind()) {
    case Value::Kind::Bool:
      return KnobType::Bool;
    case Value::Kind::Integer:
      return KnobType::Int;
    case Value::Kind::Float:
      return KnobType::Float;
    default:
      return KnobType::String;
  }
}

Value as_type(const Field& field, const Value& value, KnobType type) {
  try {
    if (type == KnobType::String) {
      Value text = value.is_number() ? Value(value.repr()) : Value(value.text());
      // A backslash at the end of a #define would join the next line to it.
      if (support::is_printable(text.text()) && !text.text().ends_with('\\')) return text;
    } else if (type == KnobType::Float || type == KnobType::Double) {
      if (std::isfinite(value.number())) return Value(value.number());
    } else if (type == KnobType::Bool) {
      if (value.integer() == 0 || value.integer() == 1) return Value(value.truth());
    } else if (type == KnobType::Int || value.integer() >= 0) {
      return Value(value.integer());
    }
  } catch (const std::invalid_argument& error) {
    field.refuse(fmt::format("does not fit the knob's Type: {}", error.what()));
  }
  field.refuse(fmt::format("has {:.80}, which a knob of that Type cannot take", value.repr()));
}

Parameter read_parameter(const Field& knob, const Sizes& sizes) {
  knob.allow_only({"Name", "Type", "Values", "Default"});
  Parameter parameter{knob.at("Name").text()};
  const auto named = [&](const char* member) {
    return Field(knob.at(member).json(),
                 fmt::format("{}.{} ({})", knob.path(), member, parameter.name));
  };
  const auto evaluate = [&](const Field& field) {
    return field.expression(names_of({}, sizes)).evaluate(values_of(sizes));
  };

  const Field listed = named("Values");
  const Value values = evaluate(listed);
  if (values.kind() != Value::Kind::List || values.list().empty()) {
    listed.refuse(fmt::format("gives {:.80}, and not a list with a value in it", values.repr()));
  }
  const KnobType type = type_of(knob, values.list());
  std::set<Value> seen;
  for (const Value& value : values.list()) {
    Value typed = as_type(listed, value, type);
    if (seen.insert(typed).second) parameter.values.push_back(std::move(typed));
  }

  if (!knob.find("Default")) return parameter;
  const Field given = named("Default");
  Value wanted =
      type == KnobType::String && given.json().is_string() ? Value(given.text()) : evaluate(given);
  // Some published files have a list of one value here.
  if (wanted.kind() == Value::Kind::List && wanted.list().size() == 1)
    wanted = Value(wanted.list()[0]);
  parameter.given_default = as_type(given, wanted, type);
  return parameter;
}

Expression read_condition(const Field& condition, const Names& names) {
  condition.allow_only({"Expression", "Parameters"});
  for (const Field& name : condition.items_of("Parameters")) {
    if (std::ranges::count(names, name.text()) > 0) continue;
    name.refuse(fmt::format("is {}, which is not one of {}", name.text(), fmt::join(names, ", ")));
  }
  return condition.at("Expression").expression(names);
}

/// Says why the default tiling is not the one that the file gives, if it is not.
std::optional<std::string> fault_of_defaults(const ConfigurationSpace& space,
                                             const std::vector<Expression>& conditions) {
  Value::List values = space.values_of(space.default_tiling());
  for (std::size_t k = 0; k < space.parameters().size(); ++k) {
    const auto& [name, listed, given] = space.parameters()[k];
    if (!given) continue;
    if (std::ranges::count(listed, *given) == 0) {
      return fmt::format("the Default of {}, {}, is not among its Values", name, given->repr());
    }
    values[k] = *given;
  }
  for (const Expression& condition : conditions) {
    if (!holds(condition, values)) return condition.explain("the knobs' Default values break it");
  }
  return std::nullopt;
}

}  // namespace

void read_space(const Field& root, const Sizes& overrides, ProblemFile& problem) {
  const bool has_commands = root.find("Commands").has_value();
  Names taken{has_commands ? "out" : "ProblemSize"};
  const Sizes sizes = read_sizes(root, overrides, taken);
  for (const auto& [name, size] : sizes) taken.push_back(name);

  const Field section = root.at("ConfigurationSpace");
  section.allow_only({"TuningParameters", "Conditions"});
  std::vector<Parameter> parameters;
  for (const Field& knob : section.at("TuningParameters").items()) {
    check_name(knob, knob.at("Name").text(), taken);
    taken.push_back(parameters.emplace_back(read_parameter(knob, sizes)).name);
  }
  constexpr std::size_t kMostKnobs = 1000;
  if (parameters.empty() || parameters.size() > kMostKnobs) {
    section.at("TuningParameters").refuse(fmt::format("needs from 1 to {} knobs", kMostKnobs));
  }
  std::vector<Expression> conditions;
  for (const Field& condition : section.items_of("Conditions")) {
    conditions.push_back(read_condition(condition, names_of(parameters, sizes)));
  }
  problem.space = ConfigurationSpace(std::move(parameters), sizes, conditions);

  const std::optional<std::string> fault = fault_of_defaults(problem.space, conditions);
  if (!fault) return;
  // Other tuners ignore `Default`, so published files have wrong ones. And a default that suits the
  // file's sizes need not suit others.
  if (has_commands && overrides.empty()) throw std::invalid_argument(*fault);
  problem.warnings.push_back(fmt::format(
      "{}. The default tiling is {}.", *fault,
      search::format_tiling(problem.space.search_space(), problem.space.default_tiling())));
}

}  // namespace aoe::t1
