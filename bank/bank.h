// Writing to one chip's custom bank. To read for reuse, see snapshot.h.
//
// A bank is append-only: an entry is added once, and may later be marked as replaced. So a merge is
// a union, and two records that were never compared both stay current until they are timed side by
// side.
#pragma once

#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include "bank/record.h"

namespace aoe::bank {

/// Entries that wait to be stored together, as a transaction takes milliseconds. The arguments and
/// the result are those of `Bank::store`.
class Batch {
 public:
  std::string add(Record record, std::vector<std::string> replaces = {});
  void add(Verdict verdict);
  [[nodiscard]] bool empty() const { return changes_.empty(); }

 private:
  friend class Bank;
  struct Change {
    std::variant<Record, Verdict> entry;
    std::vector<std::string> replaces;
  };
  std::vector<Change> changes_;
};

/// Holds no connection or lock between calls, and each call is one transaction. Any number of
/// threads, processes and users may use one bank at once.
///
/// A bank that is damaged, from a newer release or not writable throws `std::invalid_argument`, and
/// is left as it is. A full disk, or a lock held for a minute, throws `std::runtime_error`.
class Bank {
 public:
  /// Creates the bank in `Location::folder` if need be, and checks that it can be written.
  explicit Bank(std::filesystem::path folder);

  /// The key's current records in all accuracy classes, fastest first. A class has several if
  /// colleagues or merged banks disagree; the tuner then times them all against its new finalists.
  [[nodiscard]] std::vector<Record> records(const support::Key& key) const;

  /// Commits a record and returns its id. `replaces` lists the ids of the records that it was timed
  /// against; ids from other accuracy classes are ignored. Other records of its class stay current.
  /// If the stored tiling wins again, store it as its own replacement, with the new times and
  /// state.
  std::string store(Record record, const std::vector<std::string>& replaces = {});

  /// Commits a verdict in place of the earlier ones for its key, accuracy class and framework.
  void store(Verdict verdict);

  /// Commits the batch's entries in one transaction, and empties it.
  void store(Batch& batch);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

 private:
  std::filesystem::path folder_;
};

}  // namespace aoe::bank
