// Banks as text: one JSON object a line, for export, import and the built-in bank.
#pragma once

#include <filesystem>
#include <map>
#include <ostream>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bank/entry.h"

namespace aoe::bank {

/// Entries by `soc_version`.
using ChipEntries = std::map<std::string, std::vector<Entry>>;

/// Parses and validates `text`, the contents of `file`. Throws `std::invalid_argument`, naming the
/// line and the field.
ChipEntries parse_json_lines(std::string_view text, const std::filesystem::path& file);
/// Reads a UTF-8 file for a snapshot only. Every run loads the built-in bank, and
/// `parse_json_lines` takes ten times as long. An entry's body may be its whole line, and is
/// validated only when a lookup parses it.
ChipEntries index_json_lines(const std::filesystem::path& file);

void write_json_lines(std::ostream& out, std::string_view soc_version,
                      std::span<const Entry> entries);

}  // namespace aoe::bank
