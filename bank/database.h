// The schema, and every statement that runs on it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bank/entry.h"
#include "bank/sqlite.h"

namespace aoe::bank {

/// What `Database::add` changed.
struct Changes {
  std::int64_t added = 0;
  std::int64_t replaced = 0;  ///< Entries that were current, and no longer are.
  std::int64_t known = 0;
};

/// One transaction on a bank's file. Its changes count only after `commit`.
class Database {
 public:
  /// Opens a read transaction, which changes nothing on disk. Empty if there is no bank yet.
  static std::optional<Database> read(const std::filesystem::path& file);
  /// Takes the write lock. The file must exist; an empty one gets the schema.
  static Database write(const std::filesystem::path& file);

  enum class Scope : std::uint8_t { Current, All };
  /// The entries, sorted by `Entry::identity`. Throws `Damaged` if one does not match its checksum.
  [[nodiscard]] std::vector<Entry> entries(Scope scope) const;
  /// These visit the current entries in the same order. Nothing is copied, so a row is valid only
  /// during the call.
  void scan_records(const std::function<void(const Row&)>& visit) const;
  void scan_verdicts(const std::function<void(const VerdictRow&)>& visit) const;
  [[nodiscard]] std::vector<Entry> current(std::string_view kind, const support::Key& key) const;
  enum class Depth : std::uint8_t { Quick, Full };
  /// Throws `Damaged` if any page is corrupt. `Full` also compares the index with the table.
  void check_pages(Depth depth) const;
  /// Counts the entries that a release without checksums wrote.
  [[nodiscard]] std::int64_t count_without_checksum() const;
  void add_checksums();

  /// Merges `entries` in. Between two copies of an entry, replaced wins over current, a body over a
  /// pruned one, and an author over none. Throws `std::invalid_argument` if the copies differ in
  /// anything else.
  Changes add(std::span<const Entry> entries);
  /// Drops the bodies of replaced entries, and returns how many.
  std::int64_t prune();
  void commit();
  /// After `commit`: gives free pages back to the file system.
  void compact();

  /// Every entry that can still be reached in a damaged file, and matches its checksum.
  static std::vector<Entry> rescue(const std::filesystem::path& file);

 private:
  explicit Database(Connection connection);

  Connection connection_;
};

}  // namespace aoe::bank
