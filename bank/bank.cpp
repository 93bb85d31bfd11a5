#include "bank/bank.h"

#include <fmt/format.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <random>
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

std::string utc_date(Clock::time_point time) {
  const std::time_t seconds = Clock::to_time_t(time);
  std::tm parts{};
  ::gmtime_r(&seconds, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", &parts)};
}

template <class Stored>
void stamp(Stored& stored) {
  const Clock::time_point now = Clock::now();
  if (stored.author.empty()) stored.author = user_at_host();
  if (stored.date.empty()) stored.date = utc_date(now);
  const auto microseconds =
      std::chrono::duration_cast<std::chrono::microseconds>(now.time_since_epoch());
  stored.id = fmt::format("{:014x}-{:08x}", microseconds.count(), std::random_device{}());
}

/// Adds `entry`, and marks as replaced those of its key and lane that `loses` picks.
template <class Predicate>
void commit(const std::filesystem::path& folder, const support::Key& key, const Entry& entry,
            Predicate loses) {
  // Hours of tuning must not be lost because someone removed the folder meanwhile.
  create_bank_files(folder);
  Database database = Database::write(database_file(folder));
  std::vector<Entry> changes{entry};
  for (Entry& rival : database.current(entry.kind, key)) {
    if (rival.lane != entry.lane || !loses(rival)) continue;
    rival.replaced = true;
    changes.push_back(std::move(rival));
  }
  database.add(changes);
  database.commit();
}

}  // namespace

Bank::Bank(std::filesystem::path folder) : folder_(std::move(folder)) {
  create_bank_files(folder_);
  const std::filesystem::path file = database_file(folder_);
  check_writable(folder_);  // SQLite would find out only at the first winner.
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
      continue;  // A miss, as in a snapshot. `aoe bank verify` names it.
    }
  }
  std::ranges::stable_sort(records, {}, &Record::tuned_us);
  return records;
}

std::string Bank::store(Record record, const std::vector<std::string>& replaces) {
  stamp(record);
  commit(folder_, record.key, to_entry(record), [&](const Entry& rival) {
    return std::ranges::find(replaces, rival.id) != replaces.end();
  });
  return std::move(record.id);
}

void Bank::store(Verdict verdict) {
  stamp(verdict);
  commit(folder_, verdict.key, to_entry(verdict),
         [&](const Entry& rival) { return rival.framework == verdict.framework; });
}

}  // namespace aoe::bank
