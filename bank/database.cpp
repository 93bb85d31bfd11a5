#include "bank/database.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>
#include <stdexcept>
#include <utility>

#include "bank/checksum.h"
#include "bank/files.h"

namespace aoe::bank {
namespace {

namespace fs = std::filesystem;
using Access = Connection::Access;

constexpr std::int64_t kApplicationId = 0x414F4542;  // "AOEB"
constexpr std::int64_t kSchemaVersion = 1;
constexpr std::size_t kPageBytes = 4096;
/// A reader gives up sooner: training can start without the bank, but a tuner would lose its
/// result.
constexpr std::chrono::seconds kReadTimeout{15};
constexpr std::chrono::seconds kWriteTimeout{60};

// Rows are stored in key order, so a snapshot is one sequential read with no sorting. The index is
// a second copy of every primary key, through which `rescue` finds the rows beyond a damaged page.
// Release 0.1 has no checksums. It can still use the bank, and leaves NULL in the rows it writes.
constexpr std::string_view kSchema = R"(
CREATE TABLE entries (
  kind TEXT NOT NULL,
  family TEXT NOT NULL,
  sizes TEXT NOT NULL,
  variant TEXT NOT NULL,
  id TEXT NOT NULL,
  replaced INTEGER NOT NULL,
  body TEXT NOT NULL,
  lane TEXT NOT NULL,
  framework TEXT NOT NULL,
  framework_op TEXT NOT NULL,
  gain_us_per_call REAL NOT NULL,
  checksum INTEGER,
  PRIMARY KEY (kind, family, sizes, variant, id)
) WITHOUT ROWID;
CREATE INDEX entries_by_id ON entries (id);
)";

constexpr std::string_view kColumns =
    "kind, family, sizes, variant, id, replaced, body, lane, framework, framework_op, "
    "gain_us_per_call";
constexpr std::string_view kByIdentity =
    "WHERE kind = ? AND family = ? AND sizes = ? AND variant = ? AND id = ?";

constexpr int kChecksumColumn = 11;

bool has_checksum_column(const Connection& connection) {
  // Count the columns instead of looking for the name, so that a corrupted name is an error.
  Statement columns{connection, "PRAGMA table_info(entries)"};
  int count = 0;
  while (columns.step()) ++count;
  return count > kChecksumColumn;
}

Statement select(const Connection& connection, std::string_view clauses) {
  return {connection, fmt::format("SELECT {}, {} FROM entries {}", kColumns,
                                  has_checksum_column(connection) ? "checksum" : "NULL", clauses)};
}

/// Nothing if the row is damaged. Valid until the statement's next step.
std::optional<StoredRow> view_row(const Statement& row) {
  using enum Statement::Type;
  constexpr std::array kTypes{Text, Text, Text, Text, Text, Integer, Text, Text, Text, Text, Real};
  for (int column = 0; column < std::ssize(kTypes); ++column) {
    if (row.type(column) != kTypes[column]) return std::nullopt;
  }
  const Statement::Type checksum = row.type(kChecksumColumn);
  const StoredRow stored{
      {{row.text(1), row.text(2), row.text(3), row.text(4), row.text(7), row.text(6)},
       row.text(8),
       row.text(9),
       row.real(10)},
      row.text(0),
      row.integer(5)};
  const bool intact = checksum == Null || (checksum == Integer &&
                                           matches_checksum(stored, row.integer(kChecksumColumn)));
  return intact ? std::optional(stored) : std::nullopt;
}

Entry entry_of(const StoredRow& row) {
  using Text = std::string;
  return {
      Text(row.kind),      Text(row.family),       Text(row.sizes),     Text(row.variant),
      Text(row.id),        row.replaced != 0,      Text(row.body),      Text(row.accuracy_class),
      Text(row.framework), Text(row.framework_op), row.gain_us_per_call};
}

/// Throws `Damaged`.
Entry read_row(const Connection& connection, const Statement& row) {
  if (const std::optional<StoredRow> stored = view_row(row)) return entry_of(*stored);
  throw Damaged(connection.file(), fmt::format("entry {} of {}/{}/{} does not match its checksum",
                                               row.text(4), row.text(1), row.text(2), row.text(3)));
}

/// Skips damaged entries. `aoe bank verify` reports them.
template <class Visitor>
void scan_current(const Connection& connection, std::string_view kind, const Visitor& visit) {
  Statement rows = select(connection, "WHERE kind = ? AND NOT replaced ORDER BY 2, 3, 4, 5");
  for (rows.with(kind); rows.step();) {
    if (const std::optional<StoredRow> stored = view_row(rows)) visit(*stored);
  }
}

class RowWriter {
 public:
  explicit RowWriter(const Connection& connection)
      : put_(connection, fmt::format("REPLACE INTO entries ({}, checksum) VALUES "
                                     "(?,?,?,?,?,?,?,?,?,?,?,?)",
                                     kColumns)) {}

  void save(const Entry& e, bool replaced) {
    put_.with(e.kind, e.family, e.sizes, e.variant, e.id, replaced, e.body, e.accuracy_class,
              e.framework, e.framework_op, e.gain_us_per_call,
              checksum_of({row_of(e), e.kind, std::int64_t{replaced}}))
        .step();
  }

 private:
  Statement put_;
};

/// False for an empty file. Throws for one that this release must not touch.
bool has_schema(Connection& connection) {
  const std::int64_t application = connection.integer("PRAGMA application_id");
  const std::int64_t version = connection.integer("PRAGMA user_version");
  if (application == 0 && version == 0 &&
      connection.integer("SELECT count(*) FROM sqlite_master") == 0) {
    return false;
  }
  if (application != kApplicationId || version < 1) {
    throw Damaged(connection.file(), "it is a database, but not a bank");
  }
  if (version > kSchemaVersion) {
    throw std::invalid_argument(fmt::format(
        "The bank {} has schema {}, from a newer release of AOE; this one reads {}. It was left as "
        "it is. Upgrade AOE, or name another folder in TUNE_BANK_PATH.",
        connection.file().string(), version, kSchemaVersion));
  }
  return true;
}

std::optional<Connection> begin_reading(const fs::path& file, Access access) {
  Connection connection{file, access, kReadTimeout};
  connection.execute("BEGIN");
  if (!has_schema(connection)) return std::nullopt;
  return connection;
}

void copy_privately(const fs::path& from, const fs::path& to) {
  fs::copy_file(from, to);
  fs::permissions(to, fs::perms::owner_read | fs::perms::owner_write);
}

/// Copies a bank together with the journal that a killed writer left. False if another writer
/// changed them meanwhile.
bool copy_unfinished(const fs::path& file, const fs::path& copy) {
  const fs::path journal = journal_file(file);
  try {
    const auto written = fs::last_write_time(journal);
    copy_privately(journal, journal_file(copy));
    copy_privately(file, copy);
    return fs::last_write_time(journal) == written;
  } catch (const fs::filesystem_error& error) {
    if (error.code() == std::errc::no_such_file_or_directory) return false;
    throw;
  }
}

/// A writer that is killed while creating its journal leaves it empty, with permissions that may
/// block other users.
void remove_empty_journal(const fs::path& file) {
  std::error_code ignored;
  if (fs::file_size(journal_file(file), ignored) == 0) fs::remove(journal_file(file), ignored);
}

/// The first page holds only the header and the schema, which are the same in every bank. With a
/// fresh first page, SQLite opens a file that is cut off or whose start is lost.
void renew_first_page(const fs::path& file, const fs::path& fresh) {
  std::ofstream{fresh}.close();
  Database::write(fresh).commit();
  std::array<char, kPageBytes> page{};
  std::ifstream{fresh, std::ios::binary}.read(page.data(), page.size());
  constexpr std::size_t kPageCountOffset = 28;
  std::fill_n(&page[kPageCountOffset], 4, 0);  // Zero makes SQLite go by the file's length.
  std::fstream{file, std::ios::binary | std::ios::in | std::ios::out}.write(page.data(),
                                                                            page.size());
}

using Identity = std::array<std::string, 5>;

void collect_identities(const Connection& connection, std::string_view order,
                        std::set<Identity>& identities) {
  try {
    Statement rows{connection,
                   fmt::format("SELECT kind, family, sizes, variant, id FROM entries {}", order)};
    while (rows.step()) {
      Identity identity;
      int column = 0;
      for (std::string& part : identity) part = rows.text(column++);
      identities.insert(std::move(identity));
    }
  } catch (const Damaged&) {
    // The rows past the damage are reached from the other end, or through the other B-tree.
    return;
  }
}

}  // namespace

Database::Database(Connection connection) : connection_(std::move(connection)) {}

std::optional<Database> Database::read(const fs::path& file) {
  const auto open = [](const fs::path& path, Access access) -> std::optional<Database> {
    std::optional<Connection> connection = begin_reading(path, access);
    if (!connection) return std::nullopt;
    return Database{std::move(*connection)};
  };
  std::error_code ignored;
  if (fs::status(file, ignored).type() == fs::file_type::not_found) return std::nullopt;
  constexpr int kAttempts = 5;
  for (int attempt = 1;; ++attempt) {
    try {
      return open(file, Access::Read);
    } catch (const UnfinishedWrite&) {
      if (attempt == kAttempts) throw;
    }
    // A reader may not roll the unfinished write back in place, so it does so in a copy. The open
    // connection can still read the copy after its folder is removed.
    const HiddenFolder scratch{fs::temp_directory_path()};
    const fs::path copy = database_file(scratch.path());
    if (copy_unfinished(file, copy)) return open(copy, Access::Write);
  }
}

Database Database::write(const fs::path& file) {
  Connection connection{file, Access::Write, kWriteTimeout};
  connection.execute(fmt::format("PRAGMA page_size = {}", kPageBytes));
  // A deferred transaction that upgrades to a write fails at once, ignoring the busy timeout.
  connection.execute("BEGIN IMMEDIATE");
  if (has_schema(connection)) {
    remove_empty_journal(file);
    if (!has_checksum_column(connection)) {
      connection.execute("ALTER TABLE entries ADD COLUMN checksum INTEGER");
    }
  } else {
    connection.execute(fmt::format("{} PRAGMA application_id = {}; PRAGMA user_version = {};",
                                   kSchema, kApplicationId, kSchemaVersion));
  }
  return Database{std::move(connection)};
}

std::vector<Entry> Database::entries(Scope scope) const {
  Statement rows =
      select(connection_, fmt::format("{} ORDER BY kind, family, sizes, variant, id",
                                      scope == Scope::All ? "" : "WHERE NOT replaced"));
  std::vector<Entry> entries;
  while (rows.step()) entries.push_back(read_row(connection_, rows));
  return entries;
}

void Database::scan_records(const std::function<void(const Row&)>& visit) const {
  scan_current(connection_, kRecordKind, visit);
}

void Database::scan_verdicts(const std::function<void(const VerdictRow&)>& visit) const {
  scan_current(connection_, kVerdictKind, visit);
}

std::vector<Entry> Database::current(std::string_view kind, const support::Key& key) const {
  Statement rows = select(
      connection_, "WHERE kind = ? AND family = ? AND sizes = ? AND variant = ? AND NOT replaced");
  rows.with(kind, key.family, join_sizes(key.sizes), key.variant);
  std::vector<Entry> entries;
  while (rows.step()) {
    if (const std::optional<StoredRow> stored = view_row(rows))
      entries.push_back(entry_of(*stored));
  }
  return entries;
}

void Database::check_pages(Depth depth) const {
  Statement result{connection_,
                   depth == Depth::Full ? "PRAGMA integrity_check(1)" : "PRAGMA quick_check(1)"};
  if (!result.step() || result.text(0) == "ok") return;
  const std::string_view report = result.text(0);
  throw Damaged(connection_.file(), report.substr(report.rfind('\n') + 1));
}

std::int64_t Database::count_without_checksum() const {
  Statement count{connection_,
                  fmt::format("SELECT count(*) FROM entries {}",
                              has_checksum_column(connection_) ? "WHERE checksum IS NULL" : "")};
  return count.step() ? count.integer(0) : 0;
}

void Database::add_checksums() {
  std::vector<Entry> entries;
  for (Statement rows = select(connection_, "WHERE checksum IS NULL"); rows.step();) {
    if (const std::optional<StoredRow> stored = view_row(rows))
      entries.push_back(entry_of(*stored));
  }
  RowWriter writer(connection_);
  for (const Entry& entry : entries) writer.save(entry, entry.replaced);
}

Changes Database::add(std::span<const Entry> entries) {
  Statement find = select(connection_, kByIdentity);
  RowWriter writer(connection_);
  Changes changes;
  for (const Entry& entry : entries) {
    if (!find.with(entry.kind, entry.family, entry.sizes, entry.variant, entry.id).step()) {
      writer.save(entry, entry.replaced);
      ++changes.added;
      continue;
    }
    const Entry ours = read_row(connection_, find);
    if (!ours.body.empty() && !entry.body.empty() && !same_body(ours, entry)) {
      throw std::invalid_argument(fmt::format(
          "The {} {} of {} differs from the one with that id in {}, which was left as it is. "
          "Give an edited entry a new id.",
          entry.kind, entry.id, entry.key_text(), connection_.file().string()));
    }
    const bool restored = ours.body.empty() && !entry.body.empty();
    const bool replaced = entry.replaced && !ours.replaced;
    const bool gains_author = ours.body != entry.body && has_author(entry) && !has_author(ours);
    if (restored || replaced || gains_author) {
      writer.save(restored || gains_author ? entry : ours, entry.replaced || ours.replaced);
    }
    if (restored) {
      ++changes.added;
    } else {
      ++(replaced ? changes.replaced : changes.known);
    }
  }
  return changes;
}

std::int64_t Database::prune() {
  connection_.execute(
      "UPDATE entries SET body = '', lane = '', framework = '', framework_op = '', "
      "gain_us_per_call = 0 WHERE replaced AND body != ''");
  return connection_.changes();
}

void Database::commit() { connection_.execute("COMMIT"); }

void Database::compact() { connection_.execute("VACUUM"); }

std::vector<Entry> Database::rescue(const fs::path& file) {
  const HiddenFolder scratch{fs::temp_directory_path()};
  const fs::path copy = database_file(scratch.path());
  copy_privately(file, copy);
  renew_first_page(copy, scratch.path() / "fresh");
  Connection connection{copy, Access::Read, kReadTimeout};
  connection.execute("PRAGMA cell_size_check = ON");

  std::set<Identity> identities;
  for (const std::string_view order :
       {"ORDER BY kind, family", "ORDER BY kind DESC, family DESC",
        "INDEXED BY entries_by_id ORDER BY id", "INDEXED BY entries_by_id ORDER BY id DESC"}) {
    collect_identities(connection, order, identities);
  }
  std::vector<Entry> entries;
  for (const auto& [kind, family, sizes, variant, id] : identities) {
    try {
      Statement find = select(connection, kByIdentity);
      if (find.with(kind, family, sizes, variant, id).step()) {
        entries.push_back(read_row(connection, find));
      }
    } catch (const Damaged&) {
      continue;  // The row is damaged, or its page is lost.
    }
  }
  return entries;
}

}  // namespace aoe::bank
