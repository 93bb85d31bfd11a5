#include "support/typed_text.h"

#include <fmt/format.h>
#include <iconv.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace aoe::support {
namespace {

[[noreturn]] void refuse_typed(const std::filesystem::path& file, std::string_view cause) {
  throw std::invalid_argument(fmt::format("{}: {}", file.string(), cause));
}

std::string read_at_most(const std::filesystem::path& file, std::size_t max_bytes) {
  const std::string too_large = fmt::format("it is over the limit of {} MiB", max_bytes >> 20U);
  std::error_code no_size;  // A pipe has none.
  if (std::filesystem::is_directory(file, no_size)) refuse_typed(file, "it is a folder");
  if (file_size(file, no_size) > max_bytes && !no_size) refuse_typed(file, too_large);
  std::ifstream in{file, std::ios::binary};
  if (!in) refuse_typed(file, std::generic_category().message(errno));
  std::string bytes;
  std::array<char, 1U << 16U> block{};
  while (in.read(block.data(), block.size()) || in.gcount() > 0) {
    bytes.append(block.data(), static_cast<std::size_t>(in.gcount()));
    if (bytes.size() > max_bytes) refuse_typed(file, too_large);
  }
  if (in.bad()) refuse_typed(file, std::generic_category().message(errno));
  return bytes;
}

/// Null for UTF-8. Our formats start with an ASCII character, so a zero byte gives UTF-16 away.
const char* utf16_encoding(std::string_view bytes) {
  if (bytes.size() < 2) return nullptr;
  if (bytes.starts_with("\xFF\xFE") || bytes[1] == '\0') return "UTF-16LE";
  if (bytes.starts_with("\xFE\xFF") || bytes[0] == '\0') return "UTF-16BE";
  return nullptr;
}

/// False if `bytes` are not in that encoding.
bool convert_to_utf8(std::string& bytes, const char* encoding) {
  iconv_t converter = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return false;
  std::string text(bytes.size() / 2 * 3, '\0');
  char* from = bytes.data();
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  ::iconv(converter, &from, &unread, &to, &room);
  ::iconv_close(converter);
  text.resize(text.size() - room);
  bytes = std::move(text);
  return unread == 0;
}

void unify_line_endings(std::string& text) {
  std::size_t kept = 0;
  char previous = 0;
  for (const char c : text) {
    if (std::exchange(previous, c) != '\r' || c != '\n') text[kept++] = c == '\r' ? '\n' : c;
  }
  text.resize(kept);
}

/// Refuses deep nesting, and a key given twice, of which the parser would silently keep the last.
class TypedJsonChecker final : public nlohmann::json::json_sax_t {
 public:
  explicit TypedJsonChecker(std::filesystem::path file) : file_(std::move(file)) {}

  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool key(std::string& name) override {
    if (keys_.back().insert(name).second) return true;
    refuse_typed(file_,
                 fmt::format("{} is given twice in one object", nlohmann::json(name).dump()));
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  /// The parse that follows stops at the same place, and words the error.
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return false;
  }

 private:
  bool enter() {
    if (std::ssize(keys_) > kMaxTypedNesting) {
      refuse_typed(file_, fmt::format("it is nested more than {} levels deep", kMaxTypedNesting));
    }
    keys_.emplace_back();
    return true;
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::filesystem::path file_;
  std::vector<std::set<std::string>> keys_;  ///< For each open object or array.
};

}  // namespace

std::string read_typed_text(const std::filesystem::path& file, std::size_t max_bytes) {
  std::string text = read_at_most(file, max_bytes);
  const char* encoding = utf16_encoding(text);
  if ((encoding != nullptr && !convert_to_utf8(text, encoding)) ||
      text.find('\0') != std::string::npos) {
    refuse_typed(file, "it is neither UTF-8 nor UTF-16 text");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  unify_line_endings(text);
  return text;
}

std::string read_typed_json(const std::filesystem::path& file) {
  using Parsed = nlohmann::json;
  const std::string text = read_typed_text(file);
  // Not as a callback of the parser, with which it searches an array again for each object in it.
  TypedJsonChecker checker(file);
  Parsed::sax_parse(text, &checker, Parsed::input_format_t::json, true, true);
  try {
    return Parsed::parse(text, nullptr, true, true).dump();
  } catch (const Parsed::exception& error) {
    const std::string_view what = error.what();
    refuse_typed(file, fmt::format("it is not JSON ({:.300})", what.substr(what.find(' ') + 1)));
  }
}

}  // namespace aoe::support
