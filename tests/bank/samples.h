// Small records and verdicts, and ways to look at a bank's file.
#pragma once

#include <sqlite3.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "bank/bank.h"
#include "bank/files.h"
#include "bank/maintenance.h"
#include "bank/snapshot.h"
#include "support/read_file.h"
#include "tests/catch.h"
#include "tests/temp_folder.h"

namespace aoe::bank {

namespace fs = std::filesystem;
using support::read_file;
using Strings = std::vector<std::string>;

inline const support::Key kKey{.family = "matmul.f32", .sizes = {64, 64, 64}, .variant = "t2"};
inline const AccuracyClasses kDirect{""};
inline const AccuracyClasses kBoth{"", "winograd"};

inline support::Key sized(std::vector<std::int64_t> sizes, std::string variant = kKey.variant) {
  return {.family = kKey.family, .sizes = std::move(sizes), .variant = std::move(variant)};
}

inline Record record_of(support::Key key, std::string tiling, double tuned_us = 10,
                        std::string accuracy_class = "") {
  return {.key = std::move(key),
          .accuracy_class = std::move(accuracy_class),
          .op = "matmul",
          .description = "a matmul",
          .tiling = std::move(tiling),
          .tuned_us = tuned_us,
          .default_us = 100,
          .generator_version = 1,
          .compiler = "gcc 12",
          .trials = 5};
}

inline Verdict verdict_of(support::Key key, double our_us, std::string accuracy_class = "") {
  return {.key = std::move(key),
          .accuracy_class = std::move(accuracy_class),
          .tiling = "raced",
          .framework = "pytorch",
          .release = "2.13",
          .framework_op = "aten::mm",
          .framework_us = 50,
          .our_us = our_us,
          .calls = 2,
          .op_calls = 10};
}

inline Strings tilings(const std::vector<Record>& records) {
  Strings names;
  names.reserve(records.size());
  for (const Record& record : records) names.push_back(record.tiling);
  return names;
}

inline Strings tilings(const std::vector<Match>& matches) {
  Strings names;
  names.reserve(matches.size());
  for (const Match& match : matches) names.push_back(match.record.tiling);
  return names;
}

inline Snapshot snapshot_of(const fs::path& folder) { return Snapshot{{.folder = folder}}; }

inline std::vector<Entry> all_entries(const fs::path& folder) {
  return read_entries(folder, Database::Scope::All);
}

/// Fills a bank in one transaction. Record `n` has the sizes {n, 1, 1}.
inline void fill(const fs::path& folder, int count) {
  std::vector<Entry> entries;
  for (int n = 0; n < count; ++n) {
    Record record = record_of(sized({n, 1, 1}), std::to_string(n));
    record.id = "id" + std::to_string(n);
    entries.push_back(to_entry(record));
  }
  merge_entries(folder, entries);
}

inline void write_file(const fs::path& file, const std::string& bytes) {
  std::ofstream{file, std::ios::binary} << bytes;
}

inline void run_sql(const fs::path& file, const char* sql) {
  sqlite3* database = nullptr;
  sqlite3_open(file.c_str(), &database);
  const int result = sqlite3_exec(database, sql, nullptr, nullptr, nullptr);
  sqlite3_close(database);
  REQUIRE(result == SQLITE_OK);
}

}  // namespace aoe::bank
