#include "bank/bank.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <stdexcept>
#include <utility>

#include "bank/database.h"
#include "bank/files.h"

namespace aoe::bank {
namespace {

using Clock = std::chrono::system_clock;

std::string user_at_host() {
  std::array<char, 4096> buffer{};
  passwd account{};
  passwd* found = nullptr;
  ::getpwuid_r(::geteuid(), &account, buffer.data(), buffer.size(), &found);
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return fmt::format("{}@{}", found != nullptr ? found->pw_name : std::to_string(::geteuid()),
                     host.data());
}

template <class Stored>
void fill_in_origin(Stored& stored) {
  const Clock::time_point now = Clock::now();
  if (stored.author.empty()) stored.author = user_at_host();
  if (stored.date.empty())
    stored.date = fmt::format("{:%FT%TZ}", fmt::gmtime(Clock::to_time_t(now)));
  stored.id = new_id();
}

/// Adds `entry`. Among those of its key and accuracy class, a record replaces those in `replaces`,
/// and a verdict those on its framework.
void add_entry(Database& database, const support::Key& key, const Entry& entry,
               const std::vector<std::string>& replaces) {
  std::vector<Entry> changes{entry};
  for (Entry& stored : database.current(entry.kind, key)) {
    stored.replaced = stored.accuracy_class == entry.accuracy_class &&
                      (entry.kind == kVerdictKind ? stored.framework == entry.framework
                                                  : std::ranges::count(replaces, stored.id) > 0);
    if (stored.replaced) changes.push_back(std::move(stored));
  }
  database.add(changes);
}

}  // namespace

Bank::Bank(std::filesystem::path folder) : folder_(std::move(folder)) {
  create_bank_files(folder_);
  const std::filesystem::path file = database_file(folder_);
  check_writable(folder_);  // SQLite would report this only when the first record is stored.
  Database::write(file).commit();
  bool complete = true;
  if (const auto database = Database::read(file)) {
    database->check_pages(Database::Depth::Quick);
    complete = database->count_without_checksum() == 0;
  }
  if (complete) return;
  Database database = Database::write(file);
  database.add_checksums();
  database.commit();
}

std::vector<Record> Bank::records(const support::Key& key) const {
  const auto database = Database::read(database_file(folder_));
  if (!database) return {};
  std::vector<Record> records;
  for (const Entry& entry : database->current(kRecordKind, key)) {
    try {
      records.push_back(to_record(entry));
    } catch (const std::invalid_argument&) {
      // An unparsable record counts as absent, as in a snapshot. `aoe bank verify` reports it.
      continue;
    }
  }
  std::ranges::stable_sort(records, {}, &Record::tuned_us);
  return records;
}

std::string Batch::add(Record record, std::vector<std::string> replaces) {
  fill_in_origin(record);
  changes_.push_back({record, std::move(replaces)});
  return std::move(record.id);
}

void Batch::add(Verdict verdict) {
  fill_in_origin(verdict);
  changes_.push_back({std::move(verdict)});
}

void Bank::store(Batch& batch) {
  if (batch.empty()) return;
  // Hours of tuning must not be lost because someone removed the folder meanwhile.
  create_bank_files(folder_);
  Database database = Database::write(database_file(folder_));
  for (const Batch::Change& change : batch.changes_) {
    std::visit(
        [&](const auto& one) { add_entry(database, one.key, to_entry(one), change.replaces); },
        change.entry);
  }
  database.commit();
  batch.changes_.clear();
}

std::string Bank::store(Record record, const std::vector<std::string>& replaces) {
  Batch batch;
  std::string id = batch.add(std::move(record), replaces);
  store(batch);
  return id;
}

void Bank::store(Verdict verdict) {
  Batch batch;
  batch.add(std::move(verdict));
  store(batch);
}

}  // namespace aoe::bank
