#include "support/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/nowide/utf/utf.hpp>
#include <cctype>
#include <filesystem>
#include <optional>
#include <system_error>

namespace aoe::support {
namespace {

struct Character {
  std::string_view bytes;
  std::optional<char32_t> code;  ///< Nothing for a byte that is not UTF-8.
};

Character take_character(std::string_view& text) {
  namespace utf = boost::nowide::utf;
  const auto* next = text.begin();
  const utf::code_point code = utf::utf_traits<char>::decode(next, text.end());
  Character taken{text.substr(0, 1)};
  if (code != utf::illegal && code != utf::incomplete) taken = {{text.begin(), next}, code};
  text.remove_prefix(taken.bytes.size());
  return taken;
}

/// Unicode's Cc and Bidi_Control, and its line and paragraph separators.
bool is_control(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || code == 0x061C || code == 0x200E ||
         code == 0x200F || (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

std::string escape_except(std::string_view text, std::string_view kept) {
  std::string escaped;
  escaped.reserve(text.size());
  while (!text.empty()) {
    const auto [bytes, code] = take_character(text);
    if (!code) {
      escaped += fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes.front()));
    } else if (is_control(*code) && kept.find(bytes) == std::string_view::npos) {
      escaped += fmt::format("\\u{:04x}", static_cast<unsigned>(*code));
    } else {
      escaped += bytes;
    }
  }
  return escaped;
}

/// The length of the longest existing folder that `text` starts with, with its final slash, or 0.
/// A folder's name may hold spaces and quotes, so only the file system can say where a path ends.
std::size_t leading_folder_length(std::string_view text) {
  std::size_t length = 0;
  std::error_code ignored;
  for (std::size_t slash = text.find('/', 1);
       slash != std::string_view::npos &&
       std::filesystem::is_directory(text.substr(0, slash), ignored);
       slash = text.find('/', slash + 1)) {
    length = slash + 1;
  }
  return length;
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    if (!take_character(text).code) return false;
  }
  return true;
}

bool is_printable(std::string_view text) { return escape_line(text) == text; }

std::string escape_controls(std::string_view text) { return escape_except(text, "\n\t"); }

std::string escape_line(std::string_view text) { return escape_except(text, ""); }

std::string safe_file_name(std::string_view name, std::size_t max_bytes) {
  std::string safe;
  while (!name.empty() && safe.size() < max_bytes) {
    const auto [bytes, code] = take_character(name);
    const bool suitable = code && !is_control(*code) &&
                          (*code > 0x7F || *code == '-' || *code == '.' ||
                           std::isalnum(static_cast<int>(*code)) != 0);
    safe += suitable ? bytes : "_";
  }
  return safe.empty() || safe.starts_with('.') || safe.starts_with('-') ? '_' + safe : safe;
}

std::string without_folders(std::string_view text) {
  constexpr std::string_view kBeforePath = " \t\n\"'`=(:,";
  std::string shortened;
  while (!text.empty()) {
    const bool starts_path =
        text.front() == '/' &&
        (shortened.empty() || kBeforePath.find(shortened.back()) != std::string_view::npos);
    if (const std::size_t known = starts_path ? leading_folder_length(text) : 0; known > 0) {
      text.remove_prefix(known);
      // The rest of the path may be in folders that are gone or never were.
      text.remove_prefix(text.substr(0, text.find_first_of(kBeforePath)).rfind('/') + 1);
    } else {
      shortened += text.front();
      text.remove_prefix(1);
    }
  }
  return shortened;
}

std::string shell_word(std::string_view text) {
  const auto harmless = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-./,:=+@").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, harmless)) return std::string(text);
  std::string word = "'";
  for (const char c : text) {
    // sbatch reads a script line by line, even inside quotes, and would take a "#PBS" after a line
    // break for an option.
    if (c == '\n' || c == '\r') {
      word += c == '\n' ? R"('$'\n'')" : R"('$'\r'')";
    } else {
      word += c == '\'' ? R"('\'')" : std::string(1, c);
    }
  }
  return word + '\'';
}

}  // namespace aoe::support
