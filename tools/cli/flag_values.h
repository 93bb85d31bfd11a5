// From a flag's text to its value. Each throws `std::invalid_argument`, naming the flag and what it
// accepts, and gives nothing for a flag that was not typed.
#pragma once

#include <fmt/format.h>

#include <cctype>
#include <charconv>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "support/text.h"

namespace aoe::cli {

using Flag = std::optional<std::string>;

[[noreturn]] inline void reject(const char* name, const std::string& value,
                                std::string_view accepted) {
  throw std::invalid_argument(fmt::format("{} takes {}, not \"{}\".", name, accepted, value));
}

inline std::string lower_without_spaces(std::string_view text) {
  std::string result;
  for (const unsigned char c : text) {
    if (c != ' ') result += static_cast<char>(std::tolower(c));
  }
  return result;
}

template <class Value>
std::optional<Value> choice(const char* name, const Flag& flag, const char* accepted,
                            const std::map<std::string, Value>& values) {
  if (!flag) return std::nullopt;
  const auto found = values.find(lower_without_spaces(*flag));
  if (found == values.end()) reject(name, *flag, accepted);
  return found->second;
}

template <class Integer>
std::optional<Integer> integer(const char* name, const Flag& flag, Integer least) {
  if (!flag) return std::nullopt;
  const std::optional<Integer> value = support::parse_integer<Integer>(*flag);
  if (!value || *value < least) {
    reject(name, *flag, fmt::format("an integer of at least {}", least));
  }
  return value;
}

/// Parses a positive number followed by one of `units`, and multiplies it by that unit's factor.
inline std::optional<double> quantity(const char* name, const Flag& flag, const char* accepted,
                                      const std::map<std::string, double>& units) {
  if (!flag) return std::nullopt;
  const std::string text = lower_without_spaces(*flag);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const auto unit = units.find(end);
  if (error != std::errc{} || unit == units.end() || !(value > 0 && value * unit->second < 1e18)) {
    reject(name, *flag, accepted);
  }
  return value * unit->second;
}

}  // namespace aoe::cli
