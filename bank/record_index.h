// One bank's current entries in memory: sorted, and with their bodies still unparsed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <span>
#include <string_view>
#include <vector>

#include "bank/entry.h"

namespace aoe::bank {

class RecordIndex {
 public:
  struct Neighbour {
    float distance = 0;
    std::size_t variant_distance = 0;
    const Row* row = nullptr;
  };

  /// Rows must be added sorted by `Entry::identity`. Their text is copied. One thread may add
  /// records while another adds verdicts.
  void add_record(const Row& row);
  void add_verdict(const VerdictRow& row);

  [[nodiscard]] std::span<const Row> records() const { return records_; }
  [[nodiscard]] std::span<const VerdictRow> verdicts() const { return verdicts_; }
  /// The records with the key's family and sizes, in any variant.
  [[nodiscard]] std::span<const Row> records_with_sizes(const support::Key& key) const;
  /// The verdicts of exactly this key, oldest first.
  [[nodiscard]] std::span<const VerdictRow> verdicts_of(const Row& key) const;
  /// The `limit` nearest records of the key's family that have other sizes, nearest first.
  [[nodiscard]] std::vector<Neighbour> nearest(const support::Key& key,
                                               const AccuracyClasses& accuracy_classes,
                                               std::size_t limit) const;

 private:
  static std::pmr::memory_resource* huge_pages();

  std::pmr::monotonic_buffer_resource record_text_{huge_pages()};
  std::pmr::monotonic_buffer_resource verdict_text_{huge_pages()};
  std::pmr::vector<Row> records_{huge_pages()};
  std::pmr::vector<VerdictRow> verdicts_{huge_pages()};
  /// The logarithms of record i's sizes start at `log_starts_[i]`. They are stored apart from the
  /// rows, so that `nearest` scans contiguous memory.
  std::vector<float> logs_;
  std::vector<std::size_t> log_starts_{0};
  std::vector<std::int64_t> parsed_sizes_;
};

bool allows(const AccuracyClasses& accuracy_classes, std::string_view accuracy_class);

/// The number of characters left in both variants once their common prefix and suffix are removed.
std::size_t variant_distance(std::string_view a, std::string_view b);

}  // namespace aoe::bank
