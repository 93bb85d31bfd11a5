// Finding banks, records and keys by what a user types.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "bank/entry.h"
#include "bank/location.h"
#include "bank/record.h"

namespace aoe::bank {

/// An empty field passes every record.
struct RecordFilter {
  std::string key;     ///< Part of the key.
  std::string op;      ///< The operator, or one of those fused into it.
  std::string author;  ///< `user` or `user@host`.
  std::string state;
  bool all = false;  ///< Every current record, and not only each key's fastest.
};

/// Sorted by key. `folder` is one chip's bank.
std::vector<Record> list_records(const std::filesystem::path& folder, const RecordFilter& filter);

struct KeyHistory {
  std::string key;
  std::vector<Entry> entries;  ///< Current ones first, and each kind newest first.
};

/// `part` is a key, or a part that only one key has. Otherwise it throws `std::invalid_argument`.
KeyHistory history_of(const std::filesystem::path& folder, const std::string& part);

/// The chips' banks in `source`, which is a folder of them or one of them. Throws
/// `std::invalid_argument` if there is none.
std::vector<std::filesystem::path> banks_in(const std::filesystem::path& source);

/// A sentence if the bank holds records, but only for other chips. Otherwise empty.
std::string other_chips_note(const Location& location);

}  // namespace aoe::bank
