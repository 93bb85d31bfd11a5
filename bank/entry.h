// The stored form of records and verdicts: a row of the database, and a line of an export.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "bank/record.h"

namespace aoe::bank {

/// The "format" field of an export's lines.
inline constexpr int kLineFormat = 1;
inline constexpr std::string_view kRecordKind = "record";
inline constexpr std::string_view kVerdictKind = "verdict";

/// Kinds and body fields that this release does not know are preserved, so that a later release can
/// add both and still share a bank with this one.
struct Entry {
  std::string kind;
  std::string family;
  std::string sizes;  ///< Joined by `x`.
  std::string variant;
  std::string id;
  bool replaced = false;
  /// A JSON object. Empty once pruned; the other fields stay, so that a merge cannot make the entry
  /// current again.
  std::string body;

  // Copies of fields of the body, so that a snapshot need not parse it.
  std::string accuracy_class;
  std::string framework;
  std::string framework_op;
  double gain_us_per_call = 0;

  /// Entries are unique by this, and sorted by it.
  [[nodiscard]] auto identity() const { return std::tie(kind, family, sizes, variant, id); }
  [[nodiscard]] std::string key_text() const { return family + '/' + sizes + '/' + variant; }
  bool operator==(const Entry&) const = default;
};

/// The fields of a current record that a snapshot keeps. It does not own their text.
struct Row {
  std::string_view family;
  std::string_view sizes;
  std::string_view variant;
  std::string_view id;
  std::string_view accuracy_class;
  std::string_view body;
};

/// Those fields of a verdict.
struct VerdictRow : Row {
  std::string_view framework;
  std::string_view framework_op;
  double gain_us_per_call = 0;
};

/// Valid as long as `entry` is.
inline VerdictRow row_of(const Entry& entry) {
  return {{entry.family, entry.sizes, entry.variant, entry.id, entry.accuracy_class, entry.body},
          entry.framework,
          entry.framework_op,
          entry.gain_us_per_call};
}

/// The microseconds that the verdict saves, averaged over all calls of its framework operator.
double gain_of(const Verdict& verdict);

/// A unique id for an entry. Later ones sort after earlier ones.
std::string new_id();

std::string join_sizes(const std::vector<std::int64_t>& sizes);
/// Reuses the memory of `sizes`. False if `text` is not a list of sizes.
bool split_sizes(std::string_view text, std::vector<std::int64_t>& sizes);

// All of these throw `std::invalid_argument`, naming the field at fault.

Entry to_entry(const Record& record);
Entry to_entry(const Verdict& verdict);
Record to_record(const Row& row);
Verdict to_verdict(const Row& row);
inline Record to_record(const Entry& entry) { return to_record(row_of(entry)); }
inline Verdict to_verdict(const Entry& entry) { return to_verdict(row_of(entry)); }
/// Validates every field, and refreshes the copies of the body's fields.
Entry checked(Entry entry);
/// Whether two bodies are equal, ignoring how numbers are spelled, and an author that one lacks.
bool same_body(const Entry& a, const Entry& b);
bool has_author(const Entry& entry);
/// The entry with an empty `author`, for an anonymous export.
Entry without_author(Entry entry);

struct ExportLine {
  std::string soc_version;
  Entry entry;
};

/// One JSON object, with no line break.
std::string to_line(std::string_view soc_version, const Entry& entry);
ExportLine parse_line(std::string_view text);

}  // namespace aoe::bank
