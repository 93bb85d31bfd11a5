// An argument of a command, in which `{NAME}` stands for a value.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "frontend/t1/expression.h"

namespace aoe::t1 {

/// Braces around anything but a name stay as they are, and so does `${NAME}` if the name is
/// unknown.
/// `{{NAME}}` gives `{NAME}`.
class TextTemplate {
 public:
  /// Throws `std::invalid_argument`, naming `field`, for a name that is not among `names`.
  TextTemplate(const std::string& field, const std::string& text, const Names& names);

  /// `values` has one for each name.
  [[nodiscard]] std::string fill(std::span<const Value> values) const;
  /// The positions of the names that it holds.
  [[nodiscard]] const std::vector<std::size_t>& reads() const { return reads_; }

 private:
  std::vector<std::string> between_{""};  ///< The text before, between and after the names.
  std::vector<std::size_t> reads_;
};

std::vector<std::string> fill_all(std::span<const TextTemplate> templates,
                                  std::span<const Value> values);

}  // namespace aoe::t1
