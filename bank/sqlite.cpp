#include "bank/sqlite.h"

#include <fmt/format.h>
#include <sqlite3.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <utility>

namespace aoe::bank {
namespace {

/// SQLite reports a file system that cannot lock as a bank that is busy. Only `errno`, right after
/// the failed attempt, tells the two apart.
thread_local bool locks_unavailable = false;

int wait_for_lock(void* timeout_s, int attempts) {
  using std::chrono::milliseconds;
  thread_local std::chrono::steady_clock::time_point end;
  locks_unavailable = errno == ENOLCK;
  const auto now = std::chrono::steady_clock::now();
  if (attempts == 0) end = now + std::chrono::seconds(reinterpret_cast<std::intptr_t>(timeout_s));
  if (locks_unavailable || now >= end) return 0;
  std::this_thread::sleep_for(milliseconds(std::min(1 + attempts * attempts, 100)));
  return 1;
}

}  // namespace

Damaged::Damaged(const std::filesystem::path& file, std::string_view reason)
    : std::invalid_argument(fmt::format("The bank {} is damaged ({}), and was left as it is. "
                                        "`aoe bank verify` salvages what it can into a new file.",
                                        file.string(), reason)) {}

Connection::Connection(std::filesystem::path file, Access access, std::chrono::seconds timeout)
    : file_(std::move(file)), timeout_(timeout), handle_(nullptr, sqlite3_close) {
  // The library may be older than the headers were. It would then ignore the settings below.
  if (sqlite3_libversion_number() < 3'031'000) {
    throw std::invalid_argument(fmt::format(
        "the bank needs SQLite 3.31 or later, and this is {}. Install a newer libsqlite3.",
        sqlite3_libversion()));
  }
  const int flags = access == Access::Read ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE;
  sqlite3* handle = nullptr;
  // Absolute, as SQLite takes a name that starts with "file:" for a URI.
  const int result = sqlite3_open_v2(std::filesystem::absolute(file_).c_str(), &handle,
                                     flags | SQLITE_OPEN_NOMUTEX, nullptr);
  handle_.reset(handle);
  check(result);
  // The timeout is passed by value, as the connection may be moved.
  sqlite3_busy_handler(handle, wait_for_lock, reinterpret_cast<void*>(timeout.count()));
  // The file may come from someone else, so SQL that is stored in it must never run.
  sqlite3_db_config(handle, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, nullptr);
  sqlite3_db_config(handle, SQLITE_DBCONFIG_ENABLE_VIEW, 0, nullptr);
  sqlite3_db_config(handle, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, nullptr);
}

void Connection::execute(const std::string& sql) {
  check(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

std::int64_t Connection::integer(std::string_view sql) {
  Statement query{*this, sql};
  return query.step() ? query.integer(0) : 0;
}

std::int64_t Connection::changes() const { return sqlite3_changes(handle_.get()); }

void Connection::check(int result) const {
  if (result == SQLITE_OK) return;
  const std::string name = file_.string();
  std::string reason = sqlite3_errmsg(handle_.get());
  if (const int cause = sqlite3_system_errno(handle_.get());
      cause != 0 && (result == SQLITE_CANTOPEN || result == SQLITE_IOERR)) {
    reason = std::generic_category().message(cause);
  }
  if (sqlite3_extended_errcode(handle_.get()) == SQLITE_READONLY_ROLLBACK) {
    throw UnfinishedWrite(fmt::format(
        "The bank {} has an unfinished write. The next run that may write to it undoes that.",
        name));
  }
  const bool cannot_lock = result == SQLITE_BUSY && std::exchange(locks_unavailable, false);
  if (cannot_lock) reason = std::generic_category().message(ENOLCK);
  if (const int extended = sqlite3_extended_errcode(handle_.get());
      cannot_lock || extended == SQLITE_IOERR_LOCK || extended == SQLITE_IOERR_RDLOCK) {
    throw std::runtime_error(
        fmt::format("Cannot lock the bank {}: {}. Its file system must provide fcntl locks; or "
                    "name a local folder in TUNE_BANK_PATH.",
                    name, reason));
  }
  switch (result) {
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
    case SQLITE_ERROR:  // Our statements never change, so the file's schema must be wrong.
      throw Damaged(file_, reason);
    case SQLITE_CANTOPEN:
    case SQLITE_PERM:
    case SQLITE_READONLY:
      throw std::invalid_argument(
          fmt::format("Cannot use the bank {}: {}. Check the rights on it and on its folder; its "
                      "owner can share it with `aoe bank init --shared`.",
                      name, reason));
    case SQLITE_BUSY:
      throw std::runtime_error(
          fmt::format("Another process has held the bank {} for over {} s. Try again when it ends.",
                      name, timeout_.count()));
    default:
      throw std::runtime_error(fmt::format(
          "Cannot use the bank {}: {}. What it held before is unharmed.", name, reason));
  }
}

Statement::Statement(const Connection& connection, std::string_view sql)
    : connection_(&connection), handle_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* handle = nullptr;
  connection.check(sqlite3_prepare_v2(connection.handle_.get(), sql.data(),
                                      static_cast<int>(sql.size()), &handle, nullptr));
  handle_.reset(handle);
}

bool Statement::step() {
  const int result = sqlite3_step(handle_.get());
  if (result != SQLITE_ROW && result != SQLITE_DONE) connection_->check(result);
  return result == SQLITE_ROW;
}

std::string_view Statement::text(int column) const {
  // Read as a blob: SQLite then points into its page, instead of copying the text to terminate it.
  sqlite3_value* value = sqlite3_column_value(handle_.get(), column);
  const void* data = sqlite3_value_blob(value);
  return {static_cast<const char*>(data), static_cast<std::size_t>(sqlite3_value_bytes(value))};
}

std::int64_t Statement::integer(int column) const {
  return sqlite3_column_int64(handle_.get(), column);
}

double Statement::real(int column) const { return sqlite3_column_double(handle_.get(), column); }

Statement::Type Statement::type(int column) const {
  static_assert(SQLITE_INTEGER == 1 && SQLITE_FLOAT == 2 && SQLITE_TEXT == 3 && SQLITE_NULL == 5);
  return static_cast<Type>(sqlite3_column_type(handle_.get(), column));
}

void Statement::rewind() { sqlite3_reset(handle_.get()); }

void Statement::bind(int index, std::string_view value) {
  connection_->check(sqlite3_bind_text64(handle_.get(), index, value.empty() ? "" : value.data(),
                                         value.size(), SQLITE_TRANSIENT, SQLITE_UTF8));
}

void Statement::bind(int index, bool value) {
  connection_->check(sqlite3_bind_int(handle_.get(), index, value ? 1 : 0));
}

void Statement::bind(int index, std::int64_t value) {
  connection_->check(sqlite3_bind_int64(handle_.get(), index, value));
}

void Statement::bind(int index, double value) {
  connection_->check(sqlite3_bind_double(handle_.get(), index, value));
}

}  // namespace aoe::bank
