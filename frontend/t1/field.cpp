#include "frontend/t1/field.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace aoe::t1 {

void Field::refuse(std::string_view why) const {
  throw std::invalid_argument(fmt::format("{} {}", path_.empty() ? "it" : path_, why));
}

void Field::allow_only(std::initializer_list<std::string_view> names) const {
  if (!json_->is_object()) refuse("must be a JSON object");
  for (const auto& member : json_->items()) {
    if (std::ranges::count(names, member.key()) > 0) continue;
    refuse(fmt::format("has the unknown field \"{}\". Its fields are {}", member.key(),
                       fmt::join(names, ", ")));
  }
}

std::optional<Field> Field::find(const char* name) const {
  if (!json_->is_object()) refuse("must be a JSON object");
  const auto found = json_->find(name);
  if (found == json_->end() || found->is_null()) return std::nullopt;
  return Field(*found, path_.empty() ? name : path_ + '.' + name);
}

Field Field::at(const char* name) const {
  std::optional<Field> member = find(name);
  if (!member) refuse(fmt::format("needs the field {}", name));
  return *std::move(member);
}

std::vector<Field> Field::items() const {
  if (!json_->is_array()) refuse("must be a JSON array");
  std::vector<Field> all;
  for (const nlohmann::json& item : *json_) {
    all.emplace_back(item, fmt::format("{}[{}]", path_, all.size()));
  }
  return all;
}

std::vector<Field> Field::items_of(const char* name) const {
  const std::optional<Field> member = find(name);
  return member ? member->items() : std::vector<Field>{};
}

std::string Field::text() const {
  if (!json_->is_string()) refuse("must be a string");
  auto content = json_->get<std::string>();
  if (content.find('\0') != std::string::npos) refuse("may not hold a zero byte");
  return content;
}

bool Field::flag() const {
  if (*json_ == true || *json_ == 1) return true;
  if (*json_ != false && *json_ != 0) refuse("must be true or false");
  return false;
}

double Field::positive() const {
  if (!json_->is_number() || json_->get<double>() <= 0) refuse("must be a positive number");
  return json_->get<double>();
}

std::int64_t Field::count(std::int64_t least) const {
  const double number = json_->is_number() ? json_->get<double>() : NAN;
  if (number != std::floor(number) || number < static_cast<double>(least) || number >= 0x1p53) {
    refuse(fmt::format("must be a whole number of at least {}", least));
  }
  return static_cast<std::int64_t>(number);
}

Expression Field::expression(const Names& names) const {
  if (json_->is_object()) refuse("must be a number, or an expression in a string");
  return {path_, json_->is_string() ? text() : json_->dump(), names};
}

std::size_t Field::one_of(std::initializer_list<std::string_view> names) const {
  const std::string given = text();
  const auto* found = std::ranges::find(names, given);
  if (found == names.end()) {
    refuse(fmt::format("is \"{}\", which AOE does not support. It takes {}", given,
                       fmt::join(names, ", ")));
  }
  return static_cast<std::size_t>(found - names.begin());
}

}  // namespace aoe::t1
