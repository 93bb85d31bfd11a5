#include "bank/browse.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>
#include <tuple>

#include "bank/files.h"
#include "bank/maintenance.h"

namespace aoe::bank {
namespace {

namespace fs = std::filesystem;

bool passes(const Record& record, const RecordFilter& filter) {
  return record.key.text().find(filter.key) != std::string::npos &&
         (filter.op.empty() ||
          ('+' + record.op + '+').find('+' + filter.op + '+') != std::string::npos) &&
         (filter.author.empty() || (record.author + '@').starts_with(filter.author + '@')) &&
         (filter.state.empty() || name_of(record.state) == filter.state);
}

std::string whole_key(const std::vector<Entry>& entries, const std::string& part,
                      const fs::path& folder) {
  std::set<std::string> keys;
  for (const Entry& entry : entries) {
    std::string key = entry.key_text();
    if (key == part) return key;
    if (key.find(part) != std::string::npos) keys.insert(std::move(key));
  }
  if (keys.size() == 1) return *keys.begin();
  if (keys.empty()) {
    throw std::invalid_argument(fmt::format(
        "The bank {} has no key with '{}'. See `aoe bank list`.", folder.string(), part));
  }
  throw std::invalid_argument(fmt::format(
      "'{}' is part of {} keys. Choose one from `aoe bank list --key`.", part, keys.size()));
}

}  // namespace

std::vector<Record> list_records(const fs::path& folder, const RecordFilter& filter) {
  std::map<std::string, std::vector<Record>> by_key;
  for (const Entry& entry : read_entries(folder, Database::Scope::Current)) {
    if (entry.kind == kRecordKind) by_key[entry.key_text()].push_back(to_record(entry));
  }
  std::vector<Record> listed;
  for (auto& [key, records] : by_key) {
    std::ranges::stable_sort(records, {}, &Record::tuned_us);
    if (!filter.all) records.resize(1);
    for (Record& record : records) {
      if (passes(record, filter)) listed.push_back(std::move(record));
    }
  }
  return listed;
}

KeyHistory history_of(const fs::path& folder, const std::string& part) {
  std::vector<Entry> entries = read_entries(folder, Database::Scope::All);
  std::string key = whole_key(entries, part, folder);
  std::erase_if(entries, [&](const Entry& e) { return e.body.empty() || e.key_text() != key; });
  std::ranges::reverse(entries);
  std::ranges::stable_sort(entries, {},
                           [](const Entry& e) { return std::tie(e.replaced, e.kind); });
  return {std::move(key), std::move(entries)};
}

std::vector<fs::path> banks_in(const fs::path& source) {
  std::error_code ignored;
  if (fs::is_regular_file(source, ignored)) {
    throw std::invalid_argument(
        fmt::format("{} is a file. Merge takes a bank's folder, and `aoe bank import` an export.",
                    source.string()));
  }
  std::vector<fs::path> folders = chip_folders(source);
  if (fs::exists(database_file(source), ignored)) {
    folders.push_back(fs::canonical(source));
    if (!is_soc_version(folders.back().filename().string())) {
      throw std::invalid_argument(
          fmt::format("Cannot tell which chip {} is for. Name the folder after its soc_version.",
                      source.string()));
    }
  }
  if (folders.empty()) {
    throw std::invalid_argument(fmt::format(
        "{} holds no bank. One has a file <soc_version>/bank.sqlite.", source.string()));
  }
  return folders;
}

std::string other_chips_note(const Location& location) {
  std::vector<std::string> chips;
  try {
    for (const auto& folder : chip_folders(location.folder.parent_path())) {
      if (folder == location.folder) return "";
      chips.push_back(folder.filename().string());
    }
  } catch (const std::invalid_argument&) {
    return "";  // There is no bank yet.
  }
  if (chips.empty()) return "";
  return fmt::format("the bank's records differ in soc_version: they are for {}, and this is {}.",
                     fmt::join(chips, ", "), location.folder.filename().string());
}

}  // namespace aoe::bank
