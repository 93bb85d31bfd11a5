#include "tuner/replay/recorded_space.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <boost/tokenizer.hpp>
#include <charconv>
#include <cmath>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#include "support/text_file.h"
#include "tuner/replay/table.h"

namespace aoe::tuner {
namespace {

[[noreturn]] void reject_line(std::size_t line, const std::string& why) {
  throw std::invalid_argument(fmt::format("line {}: {}", line, why));
}

Cells split(const std::string& line, char separator) {
  using Separator = boost::escaped_list_separator<char>;
  Cells cells;
  for (const std::string& cell :
       boost::tokenizer<Separator>(line, Separator('\0', separator, '"'))) {
    cells.push_back(boost::trim_copy(cell));
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

bool is_time_column(const std::string& name) { return boost::iequals(name, "time_ms"); }

/// The header is the first line that names the time column, and it decides the separator.
Table read_table(const std::string& text) {
  Table table;
  char separator = 0;
  std::istringstream lines(text);
  std::size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    if (separator != 0) {
      Cells cells = split(line, separator);
      if (cells.empty() || cells == table.header) continue;
      if (cells.size() != table.header.size()) {
        reject_line(number, fmt::format("expected {} values, one for each column, but found {}.",
                                        table.header.size(), cells.size()));
      }
      table.rows.push_back({number, std::move(cells)});
      continue;
    }
    for (const char candidate : {',', ';', '\t', '|'}) {
      Cells cells = split(line, candidate);
      if (cells.size() < 2 || std::ranges::none_of(cells, is_time_column)) continue;
      if (std::ranges::count_if(cells, is_time_column) > 1)
        reject_line(number, "time_ms is there twice.");
      table.header = std::move(cells);
      separator = candidate;
    }
  }
  if (separator == 0) {
    throw std::invalid_argument("found no header. It needs a column for each knob, and time_ms.");
  }
  if (table.rows.empty()) throw std::invalid_argument("there are no rows below the header.");
  return table;
}

std::optional<double> parse_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || !std::isfinite(value)) return {};
  return value;
}

std::optional<double> parse_time(const Row& row, std::size_t column) {
  const std::string& text = row.cells[column];
  if (boost::iequals(text, "failed")) return std::nullopt;
  const auto time = parse_number(text);
  if (!time || *time <= 0) {
    reject_line(
        row.line,
        fmt::format("time_ms is \"{}\". Write a positive number such as 1.25, or failed.", text));
  }
  return time;
}

/// Such as "1,024". It could also be a decimal comma, or a label that lists two numbers.
bool has_thousands_separator(std::string_view text) {
  return text.size() > 4 && text[text.size() - 4] == ',' &&
         text.find_first_not_of("0123456789,") == std::string_view::npos &&
         text.find(',', text.size() - 3) == std::string_view::npos;
}

/// Makes a knob of one column, and appends each row's value to that row's tiling.
search::Knob read_knob(const Table& table, std::size_t column,
                       std::vector<search::Tiling>& tilings) {
  search::Knob knob{table.header[column]};
  std::map<std::string, std::int64_t> codes;
  for (const Row& row : table.rows) {
    if (row.cells[column].empty())
      reject_line(row.line, fmt::format("{} has no value.", knob.name));
    if (row.cells[column].starts_with('#')) {
      reject_line(
          row.line,
          fmt::format("{} is \"{}\", a spreadsheet error or a comment. Fix or delete the row.",
                      knob.name, row.cells[column]));
    }
    if (has_thousands_separator(row.cells[column])) {
      reject_line(row.line,
                  fmt::format("{} is \"{}\". Write numbers without a thousands separator.",
                              knob.name, row.cells[column]));
    }
    codes.try_emplace(row.cells[column]);
  }
  const bool whole = std::ranges::all_of(codes, [](const auto& entry) {
    const auto number = parse_number(entry.first);
    return number && *number == std::trunc(*number) && std::abs(*number) < 0x1p53;
  });
  std::set<std::int64_t> values;
  for (auto& [text, code] : codes) {
    code = whole ? static_cast<std::int64_t>(parse_number(text).value_or(0)) : std::ssize(values);
    values.insert(code);
    if (!whole) knob.labels.push_back(text);
  }
  knob.values.assign(values.begin(), values.end());
  for (std::size_t r = 0; r < tilings.size(); ++r) {
    tilings[r].push_back(codes.at(table.rows[r].cells[column]));
  }
  return knob;
}

RecordedSpace to_space(const Table& table) {
  RecordedSpace space;
  std::vector<search::Tiling> tilings(table.rows.size());
  std::size_t time_column = 0;
  for (std::size_t column = 0; column < table.header.size(); ++column) {
    if (is_time_column(table.header[column])) {
      time_column = column;
    } else if (!table.header[column].empty()) {  // A nameless column is a data frame's index.
      space.knobs.push_back(read_knob(table, column, tilings));
    }
  }
  space.first_row = tilings.front();
  for (std::size_t r = 0; r < tilings.size(); ++r) {
    if (space.times_ms.emplace(tilings[r], parse_time(table.rows[r], time_column)).second) continue;
    const Row& first = table.rows[std::ranges::find(tilings, tilings[r]) - tilings.begin()];
    reject_line(table.rows[r].line,
                fmt::format("its knobs repeat line {}. Keep one of the two.", first.line));
  }
  if (std::ranges::none_of(space.times_ms,
                           [](const auto& row) { return row.second.has_value(); })) {
    throw std::invalid_argument("every row failed, so there is no optimum to search for.");
  }
  return space;
}

}  // namespace

RecordedSpace read_recorded_space(const std::filesystem::path& file) {
  constexpr std::size_t kMostBytes = std::size_t{1} << 30U;
  if (file.extension() == ".gz") {
    throw std::invalid_argument(file.string() + " is compressed. Unpack it with gunzip first.");
  }
  const std::string text = support::read_text_file(file, kMostBytes);
  try {
    const bool is_json =
        text.find('{') == text.find_first_not_of(" \t\n") && text.find('{') != std::string::npos;
    return to_space(is_json ? read_t4_table(text) : read_table(text));
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format("{}: {}", file.string(), error.what()));
  }
}

}  // namespace aoe::tuner
