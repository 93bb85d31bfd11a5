// Owning wrappers over SQLite, which turn its result codes into errors that name the bank.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

struct sqlite3;
struct sqlite3_stmt;

namespace aoe::bank {

/// The file is not, or is no longer, a well-formed bank.
class Damaged : public std::invalid_argument {
 public:
  Damaged(const std::filesystem::path& file, std::string_view reason);
};

/// A writer died in mid-commit, and this connection may not roll its changes back.
class UnfinishedWrite : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Closing a connection rolls back its open transaction. Not thread-safe.
class Connection {
 public:
  enum class Access : std::uint8_t { Read, Write };

  /// Never creates `file`. Waits up to `timeout` for each lock.
  Connection(std::filesystem::path file, Access access, std::chrono::seconds timeout);

  void execute(const std::string& sql);
  /// The first column of the first row.
  std::int64_t integer(std::string_view sql);
  /// The rows that the last statement changed.
  [[nodiscard]] std::int64_t changes() const;
  [[nodiscard]] const std::filesystem::path& file() const { return file_; }

 private:
  friend class Statement;
  void check(int result) const;

  std::filesystem::path file_;
  std::chrono::seconds timeout_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

class Statement {
 public:
  Statement(const Connection& connection, std::string_view sql);

  /// Rewinds the statement and sets its parameters, in order.
  template <class... Values>
  Statement& with(const Values&... values) {
    rewind();
    int index = 0;
    (bind(++index, values), ...);
    return *this;
  }

  /// Moves to the next row; false after the last.
  bool step();
  /// Valid until the next step.
  [[nodiscard]] std::string_view text(int column) const;
  [[nodiscard]] std::int64_t integer(int column) const;
  [[nodiscard]] double real(int column) const;
  /// How the value is stored. Ask before reading it, as reading may convert it.
  enum class Type : std::uint8_t { Integer = 1, Real, Text, Blob, Null };
  [[nodiscard]] Type type(int column) const;

 private:
  void rewind();
  void bind(int index, std::string_view value);
  void bind(int index, bool value);
  void bind(int index, std::int64_t value);
  void bind(int index, double value);

  const Connection* connection_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
};

}  // namespace aoe::bank
