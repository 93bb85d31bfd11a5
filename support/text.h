// Small text helpers: making untrusted text safe to print or to name a file, and parsing integers.
#pragma once

#include <charconv>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace aoe::support {

bool is_utf8(std::string_view text);
/// Whether `escape_line` would leave `text` unchanged.
bool is_printable(std::string_view text);

/// Writes control characters (C0, DEL and C1) and bidirectional controls as `\u001b`, and bytes
/// that are not UTF-8 as `\x9b`. Line feeds and tabs stay. Valid JSON keeps its meaning.
std::string escape_controls(std::string_view text);
/// Like `escape_controls`, for text that must stay on its line: line feeds and tabs are escaped
/// too.
std::string escape_line(std::string_view text);

/// `name` as a file name of about `max_bytes` at most, which is neither hidden nor like a flag.
/// Letters of any script stay. Controls, and ASCII punctuation other than `-` and `.`, become `_`.
std::string safe_file_name(std::string_view name, std::size_t max_bytes);

/// Quotes `text` as one word of bash, on one line.
std::string shell_word(std::string_view text);

/// Shortens each absolute path of this machine in `text` to its last component.
std::string without_folders(std::string_view text);

/// Nothing unless all of `text` is a decimal integer in the type's range.
template <class Integer>
std::optional<Integer> parse_integer(std::string_view text) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && end == text.end() ? std::optional(value) : std::nullopt;
}

}  // namespace aoe::support
