#include "support/text_file.h"

#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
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

constexpr int kMaxJsonNesting = 32;

[[noreturn]] void refuse_text_file(const std::filesystem::path& file, std::string_view cause) {
  throw std::invalid_argument(fmt::format("{}: {}", file.string(), cause));
}

std::string read_at_most(const std::filesystem::path& file, std::size_t max_bytes) {
  const std::string too_large = fmt::format("it is over the limit of {} MiB", max_bytes >> 20U);
  std::error_code no_size;  // A pipe has no size.
  if (std::filesystem::is_directory(file, no_size)) refuse_text_file(file, "it is a folder");
  if (file_size(file, no_size) > max_bytes && !no_size) refuse_text_file(file, too_large);
  std::ifstream in{file, std::ios::binary};
  if (!in) refuse_text_file(file, std::generic_category().message(errno));
  std::string bytes;
  std::array<char, 1U << 16U> block{};
  while (in.read(block.data(), block.size()) || in.gcount() > 0) {
    bytes.append(block.data(), static_cast<std::size_t>(in.gcount()));
    if (bytes.size() > max_bytes) refuse_text_file(file, too_large);
  }
  if (in.bad()) refuse_text_file(file, std::generic_category().message(errno));
  return bytes;
}

std::string decode_text(const std::filesystem::path& file, std::string bytes) {
  const bool utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  iconv_t converter = ::iconv_open("UTF-8", utf16 ? "UTF-16" : "UTF-8");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    refuse_text_file(file, "this system's iconv has no converter for its encoding");
  }
  std::string text(utf16 ? bytes.size() / 2 * 3 : bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  ::iconv(converter, &from, &unread, &to, &room);
  ::iconv_close(converter);
  text.resize(text.size() - room);

  const std::size_t zero = text.find('\0');
  if (unread == 0 && zero == std::string::npos) return text;
  refuse_text_file(file,
                   fmt::format("it is neither UTF-8 nor UTF-16 with a byte order mark (line {} "
                               "has {}); save it as UTF-8",
                               1 + std::ranges::count(text.substr(0, zero), '\n'),
                               zero != std::string::npos ? "a zero byte" : "an invalid byte"));
}

/// Refuses deep nesting, and a key given twice, of which the parser would silently keep the last.
class JsonStructureChecker final : public nlohmann::json::json_sax_t {
 public:
  explicit JsonStructureChecker(std::filesystem::path file) : file_(std::move(file)) {}

  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool key(std::string& name) override {
    if (keys_.back().insert(name).second) return true;
    refuse_text_file(file_,
                     fmt::format("{} is given twice in one object", nlohmann::json(name).dump()));
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  /// The real parse that follows stops at the same place, and reports the error.
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return false;
  }

 private:
  bool enter() {
    if (std::ssize(keys_) > kMaxJsonNesting) {
      refuse_text_file(file_,
                       fmt::format("it is nested more than {} levels deep", kMaxJsonNesting));
    }
    keys_.emplace_back();
    return true;
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::filesystem::path file_;
  std::vector<std::set<std::string>> keys_;  ///< The keys seen in each open object or array.
};

}  // namespace

std::string read_text_file(const std::filesystem::path& file, std::size_t max_bytes) {
  std::string text = decode_text(file, read_at_most(file, max_bytes));
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  boost::replace_all(text, "\r\n", "\n");
  std::ranges::replace(text, '\r', '\n');
  return text;
}

nlohmann::json read_json_file(const std::filesystem::path& file) {
  using Parsed = nlohmann::json;
  const std::string text = read_text_file(file);
  // A separate pass and not a parser callback, which makes parsing an array of objects quadratic.
  JsonStructureChecker checker(file);
  Parsed::sax_parse(text, &checker, Parsed::input_format_t::json, true, true);
  try {
    return Parsed::parse(text, nullptr, true, true);
  } catch (const Parsed::exception& error) {
    const std::string_view what = error.what();
    refuse_text_file(file,
                     fmt::format("it is not JSON ({:.300})", what.substr(what.find(' ') + 1)));
  }
}

}  // namespace aoe::support
