// Writing to one chip's custom bank. To read for reuse, see snapshot.h.
//
// A bank only grows: an entry is added once, and may later be marked as replaced. So a merge is a
// union, and two winners that never met are both current until someone times them side by side.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "bank/record.h"

namespace aoe::bank {

/// Holds no connection or lock between calls, and each call is one transaction. Any number of
/// threads, processes and users may use one bank at once.
///
/// A bank that is damaged, from a newer release or not ours to write is `std::invalid_argument`,
/// and is left as it is. A full disk, or a lock held for a minute, is `std::runtime_error`.
class Bank {
 public:
  /// Creates the bank in `Location::folder` if need be, and checks that it can be written.
  explicit Bank(std::filesystem::path folder);

  /// The key's current records as of now, in all lanes, fastest first. A lane has several when
  /// colleagues or merged banks disagree: time them all against the new finalists.
  [[nodiscard]] std::vector<Record> records(const support::Key& key) const;

  /// Commits a winner and returns its id. `replaces` has the ids of the records that it was timed
  /// against; those of other lanes are ignored. Any other record of its lane stays current beside
  /// it. When the incumbent wins, store it again in its own place, with the new times and state.
  std::string store(Record record, const std::vector<std::string>& replaces = {});

  /// Commits a verdict in place of the earlier ones for its key, lane and framework.
  void store(Verdict verdict);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

 private:
  std::filesystem::path folder_;
};

}  // namespace aoe::bank
