// A tiling as a JSON object, in which each knob has its own type.
#pragma once

#include <nlohmann/json.hpp>

#include "frontend/t1/configuration_space.h"

namespace aoe::tuner {

inline nlohmann::ordered_json tiling_json(const t1::ConfigurationSpace& space,
                                          const search::Tiling& tiling) {
  using Kind = t1::Value::Kind;
  const t1::Value::List values = space.values_of(tiling);
  nlohmann::ordered_json object;
  for (std::size_t k = 0; k < tiling.size(); ++k) {
    const t1::Value& value = values[k];
    nlohmann::ordered_json& entry = object[space.parameters()[k].name];
    if (value.kind() == Kind::Bool) entry = value.truth();
    if (value.kind() == Kind::Integer) entry = value.integer();
    if (value.kind() == Kind::Float) entry = value.number();
    if (value.kind() == Kind::Text) entry = value.text();
  }
  return object;
}

}  // namespace aoe::tuner
