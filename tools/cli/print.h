// Everything that a command prints goes through here.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>

#include "support/text.h"

namespace aoe::cli {

/// Called first, so that every failure to write is an error that can be reported.
void prepare_output();

/// Writes to standard output, with control characters other than line feeds and tabs escaped. A
/// failure does not throw, so that a run can still save its other results: see `check_printed`.
void print(const std::string& text);
/// The same on standard error, where a failure is ignored.
void print_error(const std::string& text);
/// Throws `std::runtime_error` if any `print` has failed.
void check_printed();

/// As `fmt::format`, but a line feed in an argument is escaped, so it cannot forge a line.
template <class... Values>
std::string format_escaped(std::string_view format, const Values&... values) {
  const auto escaped = []<class Value>(const Value& value) {
    if constexpr (std::is_convertible_v<Value, std::string_view>) {
      return support::escape_line(value);
    } else {
      return value;
    }
  };
  return fmt::format(fmt::runtime(format), escaped(values)...);
}

template <class First, class... Others>
void print(fmt::format_string<const First&, const Others&...> format, const First& first,
           const Others&... others) {
  const fmt::string_view text = format;
  print(format_escaped({text.data(), text.size()}, first, others...));
}

template <class First, class... Others>
void print_error(fmt::format_string<const First&, const Others&...> format, const First& first,
                 const Others&... others) {
  const fmt::string_view text = format;
  print_error(format_escaped({text.data(), text.size()}, first, others...));
}

}  // namespace aoe::cli
