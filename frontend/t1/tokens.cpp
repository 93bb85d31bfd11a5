#include "frontend/t1/tokens.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <utility>

namespace aoe::t1 {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word_character(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/// The length of the name or number that `text` starts with.
std::size_t word_length(std::string_view text, bool decimal) {
  std::size_t end = 0;
  for (; end < text.size(); ++end) {
    const char c = text[end];
    const bool exponent_sign =
        decimal && (c == '-' || c == '+') && (text[end - 1] == 'e' || text[end - 1] == 'E');
    if (!is_word_character(c) && c != '.' && !exponent_sign) break;
  }
  return end;
}

Token number_token(std::string_view text) {
  static const std::map<std::string_view, int> bases{{"0x", 16}, {"0X", 16}, {"0b", 2}, {"0o", 8}};
  const auto base = bases.find(text.substr(0, 2));
  const bool decimal = base == bases.end();
  text = text.substr(0, word_length(text, decimal));
  std::string digits(text.substr(decimal ? 0 : 2));
  std::erase(digits, '_');
  const auto read = [&](auto number, auto... its_base) {
    const char* const end = digits.data() + digits.size();
    const auto [stop, error] = std::from_chars(digits.data(), end, number, its_base...);
    if (error == std::errc{} && stop == end) return Token{text, Value(number)};
    throw std::invalid_argument(fmt::format("{} is not a number of at most 64 bits", text));
  };
  if (decimal && digits.find_first_of(".eE") != std::string::npos) return read(0.0);
  return read(std::int64_t{0}, decimal ? 10 : base->second);
}

Token string_token(std::string_view text) {
  std::string content;
  for (std::size_t i = 1; i < text.size(); ++i) {
    if (text[i] == text[0]) return {text.substr(0, i + 1), Value(std::move(content))};
    if (text[i] == '\\' && text.substr(++i, 1).find_first_of("\\'\"") != 0) {
      throw std::invalid_argument("in a string, a backslash may only escape a quote or itself");
    }
    content += text[i];
  }
  throw std::invalid_argument("a string has no closing quote");
}

Token next_token(std::string_view text) {
  if (is_digit(text[0]) || (text[0] == '.' && text.size() > 1 && is_digit(text[1]))) {
    return number_token(text);
  }
  if (text[0] == '\'' || text[0] == '"') return string_token(text);
  if (is_word_character(text[0])) {
    const std::string_view word = text.substr(0, word_length(text, false));
    // Files that programs write have JSON's spelling.
    if (word == "True" || word == "true") return {word, Value(true)};
    if (word == "False" || word == "false") return {word, Value(false)};
    return {word};
  }
  for (const std::string_view pair : {"**", "//", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"}) {
    if (text.starts_with(pair)) return {text.substr(0, 2)};
  }
  std::size_t bytes = 1;  // All of a UTF-8 character.
  while (bytes < text.size() && (static_cast<unsigned char>(text[bytes]) & 0xc0U) == 0x80) ++bytes;
  return {text.substr(0, bytes)};
}

}  // namespace

std::vector<Token> split_tokens(std::string_view expression) {
  std::vector<Token> tokens;
  for (;;) {
    expression.remove_prefix(std::min(expression.find_first_not_of(" \t\r\n"), expression.size()));
    if (expression.empty()) break;
    expression.remove_prefix(tokens.emplace_back(next_token(expression)).text.size());
  }
  tokens.emplace_back();
  return tokens;
}

bool is_identifier(std::string_view text) {
  return !text.empty() && !is_digit(text[0]) && std::ranges::all_of(text, is_word_character);
}

}  // namespace aoe::t1
