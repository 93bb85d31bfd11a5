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

/// Adds `entry`. Marks as replaced the entries of its key and accuracy class for which
/// `is_replaced` holds.
template <class Predicate>
void commit(const std::filesystem::path& folder, const support::Key& key, const Entry& entry,
            Predicate is_replaced) {
  // Hours of tuning must not be lost because someone removed the folder meanwhile.
  create_bank_files(folder);
  Database database = Database::write(database_file(folder));
  std::vector<Entry> changes{entry};
  for (Entry& stored_entry : database.current(entry.kind, key)) {
    if (stored_entry.accuracy_class != entry.accuracy_class || !is_replaced(stored_entry)) continue;
    stored_entry.replaced = true;
    changes.push_back(std::move(stored_entry));
  }
  database.add(changes);
  database.commit();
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

std::string Bank::store(Record record, const std::vector<std::string>& replaces) {
  fill_in_origin(record);
  commit(folder_, record.key, to_entry(record), [&](const Entry& stored_entry) {
    return std::ranges::find(replaces, stored_entry.id) != replaces.end();
  });
  return std::move(record.id);
}

void Bank::store(Verdict verdict) {
  fill_in_origin(verdict);
  commit(folder_, verdict.key, to_entry(verdict),
         [&](const Entry& stored_entry) { return stored_entry.framework == verdict.framework; });
}

}  // namespace aoe::bank
