#include "bank/record_index.h"

#include <sys/mman.h>

#include <algorithm>
#include <iterator>
#include <new>
#include <string>
#include <tuple>
#include <utility>

namespace aoe::bank {
namespace {

/// `std::ranges::equal_range`, which clang 14 cannot compile with libstdc++ 12.
template <class Rows, class Value, class Projection>
std::span<const typename Rows::value_type> equal_rows(const Rows& rows, const Value& value,
                                                      Projection part) {
  return {std::ranges::lower_bound(rows, value, {}, part),
          std::ranges::upper_bound(rows, value, {}, part)};
}

/// An allocator of huge pages. With small pages, faults take a third of the time to load a large
/// bank.
class HugePages final : public std::pmr::memory_resource {
  void* do_allocate(std::size_t bytes, std::size_t) override {
    void* block =
        ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) throw std::bad_alloc{};
    ::madvise(block, bytes, MADV_HUGEPAGE);
    return block;
  }
  void do_deallocate(void* block, std::size_t bytes, std::size_t) override {
    ::munmap(block, bytes);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

std::string_view copy_to(std::pmr::memory_resource& memory, std::string_view text,
                         std::string_view previous = {}) {
  if (text == previous) return previous;
  if (text.empty()) return {};
  auto* copy = static_cast<char*>(memory.allocate(text.size(), 1));
  text.copy(copy, text.size());
  return {copy, text.size()};
}

Row copy_to(std::pmr::memory_resource& memory, const Row& row, const Row& previous) {
  return {.family = copy_to(memory, row.family, previous.family),
          .sizes = copy_to(memory, row.sizes, previous.sizes),
          .variant = copy_to(memory, row.variant, previous.variant),
          .id = copy_to(memory, row.id),
          .accuracy_class = copy_to(memory, row.accuracy_class, previous.accuracy_class),
          .body = copy_to(memory, row.body)};
}

}  // namespace

std::pmr::memory_resource* RecordIndex::huge_pages() {
  // Never destroyed, as a static snapshot may be destroyed after every other static object.
  static auto* const resource = new HugePages;
  return resource;
}

void RecordIndex::add_record(const Row& row) {
  if (!split_sizes(row.sizes, parsed_sizes_)) return;
  records_.push_back(copy_to(record_text_, row, records_.empty() ? Row{} : records_.back()));
  std::ranges::copy(support::log_sizes(parsed_sizes_), std::back_inserter(logs_));
  log_starts_.push_back(logs_.size());
}

void RecordIndex::add_verdict(const VerdictRow& row) {
  const VerdictRow previous = verdicts_.empty() ? VerdictRow{} : verdicts_.back();
  verdicts_.push_back({copy_to(verdict_text_, row, previous),
                       copy_to(verdict_text_, row.framework, previous.framework),
                       copy_to(verdict_text_, row.framework_op, previous.framework_op),
                       row.gain_us_per_call});
}

std::span<const Row> RecordIndex::records_with_sizes(const support::Key& key) const {
  const std::string sizes = join_sizes(key.sizes);
  const auto shape = [](const Row& row) { return std::pair{row.family, row.sizes}; };
  return equal_rows(records_, shape({.family = key.family, .sizes = sizes}), shape);
}

std::span<const VerdictRow> RecordIndex::verdicts_of(const Row& key) const {
  const auto key_of = [](const Row& row) { return std::tuple{row.family, row.sizes, row.variant}; };
  return equal_rows(verdicts_, key_of(key), key_of);
}

std::vector<RecordIndex::Neighbour> RecordIndex::nearest(const support::Key& key,
                                                         const AccuracyClasses& accuracy_classes,
                                                         std::size_t limit) const {
  if (limit == 0) return {};
  const std::string sizes = join_sizes(key.sizes);
  const std::vector<float> wanted = support::log_sizes(key.sizes);
  const auto order = [](const Neighbour& n) { return std::pair{n.distance, n.variant_distance}; };

  std::vector<Neighbour> best;
  for (const Row& row : equal_rows(records_, std::string_view{key.family}, &Row::family)) {
    const auto index = static_cast<std::size_t>(&row - records_.data());
    const std::size_t start = log_starts_[index];
    if (log_starts_[index + 1] - start != wanted.size()) continue;
    const float distance = support::size_distance({logs_.data() + start, wanted.size()}, wanted);
    if (best.size() == limit && distance > best.back().distance) continue;
    if (row.sizes == sizes || !allows(accuracy_classes, row.accuracy_class)) continue;
    const Neighbour found{.distance = distance,
                          .variant_distance = variant_distance(row.variant, key.variant),
                          .row = &row};
    best.insert(std::ranges::upper_bound(best, order(found), {}, order), found);
    if (best.size() > limit) best.pop_back();
  }
  return best;
}

bool allows(const AccuracyClasses& accuracy_classes, std::string_view accuracy_class) {
  return std::ranges::find(accuracy_classes, accuracy_class) != accuracy_classes.end();
}

std::size_t variant_distance(std::string_view a, std::string_view b) {
  while (!a.empty() && !b.empty() && a.front() == b.front()) {
    a.remove_prefix(1);
    b.remove_prefix(1);
  }
  while (!a.empty() && !b.empty() && a.back() == b.back()) {
    a.remove_suffix(1);
    b.remove_suffix(1);
  }
  return a.size() + b.size();
}

}  // namespace aoe::bank
