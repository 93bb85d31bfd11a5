#include "bank/maintenance.h"

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

#include "bank/bank.h"
#include "bank/files.h"

namespace aoe::bank {

namespace fs = std::filesystem;

std::vector<Entry> read_entries(const fs::path& folder, Database::Scope scope) {
  const fs::path file = database_file(folder);
  std::vector<Entry> entries;
  if (const auto database = Database::read(file)) entries = database->entries(scope);
  // Parsing is the slow part, so it waits until the lock is released.
  for (Entry& entry : entries) {
    try {
      entry = checked(entry);
    } catch (const std::invalid_argument& error) {
      throw Damaged(file,
                    fmt::format("entry {} of {}: {}", entry.id, entry.key_text(), error.what()));
    }
  }
  return entries;
}

Changes merge_entries(const fs::path& folder, std::span<const Entry> entries) {
  const Bank writable{folder};
  Database database = Database::write(database_file(folder));
  const Changes changes = database.add(entries);
  database.commit();
  return changes;
}

std::int64_t prune(const fs::path& folder) {
  if (!Database::read(database_file(folder))) return 0;
  const Bank writable{folder};
  Database database = Database::write(database_file(folder));
  const std::int64_t pruned = database.prune();
  database.commit();
  if (pruned > 0) database.compact();
  return pruned;
}

std::size_t verify(const fs::path& folder) {
  if (const auto database = Database::read(database_file(folder))) {
    database->check_pages(Database::Depth::Full);
  }
  return read_entries(folder, Database::Scope::All).size();
}

std::int64_t count_without_checksum(const fs::path& folder) {
  const auto database = Database::read(database_file(folder));
  return database ? database->count_without_checksum() : 0;
}

Salvage salvage(const fs::path& folder) {
  std::vector<Entry> intact;
  for (Entry& entry : Database::rescue(database_file(folder))) {
    try {
      intact.push_back(checked(std::move(entry)));
    } catch (const std::invalid_argument&) {
      continue;  // This entry is the damaged one.
    }
  }
  const HiddenFolder scratch{folder};
  merge_entries(scratch.path(), intact);
  const fs::path rebuilt = database_file(scratch.path());
  // It is meant to take the damaged file's place, so the same people must be able to use it.
  fs::permissions(rebuilt, fs::status(database_file(folder)).permissions());
  fs::path file = folder / "salvaged.sqlite";
  for (int number = 2; fs::exists(file); ++number) {
    file = folder / fmt::format("salvaged-{}.sqlite", number);
  }
  fs::rename(rebuilt, file);
  return {.file = file, .entries = intact.size()};
}

}  // namespace aoe::bank
