// A problem's sizes, knobs and conditions, and the search space that they make.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "frontend/t1/expression.h"
#include "search/space.h"

namespace aoe::t1 {

using Sizes = std::map<std::string, std::int64_t>;

/// A knob of integers is ordered in the search space. Any other is a choice among its values.
struct Parameter {
  std::string name;
  Value::List values;  ///< Distinct, in the file's order, and all of one kind.
  std::optional<Value> given_default;
};

class ConfigurationSpace {
 public:
  ConfigurationSpace() = default;
  /// The conditions read `names_of(parameters, sizes)`. The default tiling has the given defaults
  /// and the first value of each other knob. If that breaks a condition, it is the valid tiling
  /// that is found nearest to them. Throws `std::invalid_argument` if none is found.
  ConfigurationSpace(std::vector<Parameter> parameters, Sizes sizes,
                     std::vector<Expression> conditions);

  [[nodiscard]] const std::vector<Parameter>& parameters() const { return parameters_; }
  [[nodiscard]] const Sizes& sizes() const { return sizes_; }
  /// The knobs, and then the sizes.
  [[nodiscard]] Names names() const;
  /// The value of each of those names.
  [[nodiscard]] Value::List values_of(const search::Tiling& tiling) const;
  [[nodiscard]] const search::Tiling& default_tiling() const { return default_; }

  /// It refers to this object.
  [[nodiscard]] search::Space search_space() const;
  /// The number of valid tilings. In a large space it is estimated from a sample.
  [[nodiscard]] double estimate_count() const;
  /// Changes when a value or a condition does.
  [[nodiscard]] std::string digest() const;

 private:
  [[nodiscard]] bool allows(const search::Tiling& tiling) const;

  std::vector<Parameter> parameters_;
  Sizes sizes_;
  std::vector<Expression> conditions_;
  search::Tiling default_;
};

Names names_of(const std::vector<Parameter>& parameters, const Sizes& sizes);
Value::List values_of(const Sizes& sizes);

}  // namespace aoe::t1
