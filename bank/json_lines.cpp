#include "bank/json_lines.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace aoe::bank {
namespace {

constexpr std::size_t kMaxLineBytes = std::size_t{1} << 20U;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

template <class ReadLine>
ChipEntries take_lines(std::string_view text, const std::filesystem::path& file,
                       const ReadLine& read) {
  ChipEntries chips;
  std::string_view rest = text;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    std::string_view line = take_line(rest);
    // Any line may start with a byte order mark, as exports can be joined with `cat`.
    if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    try {
      if (line.size() > kMaxLineBytes) throw std::invalid_argument("longer than 1 MiB");
      ExportLine parsed = read(line);
      chips[parsed.soc_version].push_back(std::move(parsed.entry));
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format(
          "{}, line {}: {}. Each line is one JSON object in UTF-8, as `aoe bank export` writes it.",
          file.string(), number, error.what()));
    }
  }
  return chips;
}

/// Reads only the fields that a snapshot sorts and sums by, and keeps the whole line as the body.
/// Nothing unless the line is a current record or verdict. Throws `simdjson_error` if a field is
/// missing or has an unusual form.
std::optional<ExportLine> read_indexed_fields(simdjson::dom::parser& parser,
                                              std::string_view text) {
  const simdjson::dom::object fields = parser.parse(text.data(), text.size());
  const auto string = [&](const char* name) {
    return std::string{fields[name].get_string().value()};
  };
  Entry entry{.kind = string("kind")};
  if (fields["format"].get_int64().value() != kLineFormat ||
      fields["replaced"].get_bool().value() ||
      (entry.kind != kRecordKind && entry.kind != kVerdictKind)) {
    return std::nullopt;
  }
  for (const simdjson::dom::element size : fields["sizes"].get_array()) {
    if (!entry.sizes.empty()) entry.sizes += 'x';
    entry.sizes += fmt::format_int(size.get_uint64().value()).c_str();
  }
  entry.family = string("family");
  entry.variant = string("variant");
  entry.id = string("id");
  entry.body = text;
  entry.accuracy_class = string("lane");
  if (entry.kind == kVerdictKind) {
    entry.framework = string("framework");
    entry.framework_op = string("framework_op");
    entry.gain_us_per_call = gain_of({.framework_us = fields["framework_us"].get_double().value(),
                                      .our_us = fields["our_us"].get_double().value(),
                                      .calls = fields["calls"].get_int64().value(),
                                      .op_calls = fields["op_calls"].get_int64().value()});
  }
  return ExportLine{string("soc_version"), std::move(entry)};
}

}  // namespace

ChipEntries parse_json_lines(std::string_view text, const std::filesystem::path& file) {
  return take_lines(text, file, parse_line);
}

ChipEntries index_json_lines(const std::filesystem::path& file) {
  const std::ifstream in{file, std::ios::binary};
  if (!in) {
    throw std::invalid_argument(
        fmt::format("Cannot read {}: {}.", file.string(), std::generic_category().message(errno)));
  }
  std::ostringstream text;
  text << in.rdbuf();
  simdjson::dom::parser parser;
  return take_lines(std::move(text).str(), file, [&](std::string_view line) {
    try {
      std::optional<ExportLine> indexed = read_indexed_fields(parser, line);
      return indexed ? std::move(*indexed) : parse_line(line);
    } catch (const simdjson::simdjson_error&) {
      return parse_line(line);  // It takes 64.0 for 64, and names the field at fault.
    }
  });
}

void write_json_lines(std::ostream& out, std::string_view soc_version,
                      std::span<const Entry> entries) {
  for (const Entry& entry : entries) out << to_line(soc_version, entry) << '\n';
}

}  // namespace aoe::bank
