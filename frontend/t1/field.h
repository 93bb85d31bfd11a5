// Reads the JSON of a problem file, so that every error names its field and no field goes unread.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/t1/expression.h"

namespace aoe::t1 {

/// A JSON value with its path, such as `Commands.Run[0]`. Every method throws
/// `std::invalid_argument` if the value is of another type.
class Field {
 public:
  Field(const nlohmann::json& json, std::string path) : json_(&json), path_(std::move(path)) {}

  [[nodiscard]] const nlohmann::json& json() const { return *json_; }
  [[nodiscard]] const std::string& path() const { return path_; }
  /// Throws the path, followed by `why`.
  [[noreturn]] void refuse(std::string_view why) const;

  /// Refuses any other member.
  void allow_only(std::initializer_list<std::string_view> names) const;
  /// A member that is null counts as missing.
  [[nodiscard]] std::optional<Field> find(const char* name) const;
  [[nodiscard]] Field at(const char* name) const;
  [[nodiscard]] std::vector<Field> items() const;
  /// The items of a member, which may be missing.
  [[nodiscard]] std::vector<Field> items_of(const char* name) const;

  [[nodiscard]] std::string text() const;
  [[nodiscard]] bool flag() const;
  [[nodiscard]] double positive() const;
  [[nodiscard]] double not_negative() const { return *json_ == 0 ? 0 : positive(); }
  [[nodiscard]] std::int64_t count(std::int64_t least) const;
  /// A string is parsed. Numbers, and arrays of those or of strings, stand for themselves.
  [[nodiscard]] Expression expression(const Names& names) const;
  /// The position of its text among `names`.
  [[nodiscard]] std::size_t one_of(std::initializer_list<std::string_view> names) const;

 private:
  const nlohmann::json* json_;
  std::string path_;
};

}  // namespace aoe::t1
