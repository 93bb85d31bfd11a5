#include "bank/shelf.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <new>
#include <string>
#include <tuple>
#include <utility>

namespace aoe::bank {
namespace {

float log_size(std::int64_t size) {
  return size > 0 ? std::log2(static_cast<float>(size)) : -1;  // 0 is as far from 1 as 2 is.
}

/// `std::ranges::equal_range`, which clang 14 cannot compile with libstdc++ 12.
template <class Rows, class Value, class Projection>
std::span<const typename Rows::value_type> equal_rows(const Rows& rows, const Value& value,
                                                      Projection part) {
  return {std::ranges::lower_bound(rows, value, {}, part),
          std::ranges::upper_bound(rows, value, {}, part)};
}

/// With small pages, faults take a third of the time to load a large bank.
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

std::string_view keep(std::pmr::memory_resource& memory, std::string_view text,
                      std::string_view previous = {}) {
  if (text == previous) return previous;
  if (text.empty()) return {};
  auto* copy = static_cast<char*>(memory.allocate(text.size(), 1));
  text.copy(copy, text.size());
  return {copy, text.size()};
}

Row keep(std::pmr::memory_resource& memory, const Row& row, const Row& previous) {
  return {.family = keep(memory, row.family, previous.family),
          .sizes = keep(memory, row.sizes, previous.sizes),
          .variant = keep(memory, row.variant, previous.variant),
          .id = keep(memory, row.id),
          .lane = keep(memory, row.lane, previous.lane),
          .body = keep(memory, row.body)};
}

}  // namespace

std::pmr::memory_resource* Shelf::huge_pages() {
  // Never destroyed, as a snapshot in a static may outlive any other.
  static auto* const resource = new HugePages;
  return resource;
}

void Shelf::add_record(const Row& row) {
  if (!split_sizes(row.sizes, parsed_sizes_)) return;
  records_.push_back(keep(record_text_, row, records_.empty() ? Row{} : records_.back()));
  for (const std::int64_t size : parsed_sizes_) logs_.push_back(log_size(size));
  log_starts_.push_back(logs_.size());
}

void Shelf::add_verdict(const VerdictRow& row) {
  const VerdictRow previous = verdicts_.empty() ? VerdictRow{} : verdicts_.back();
  verdicts_.push_back(
      {keep(verdict_text_, row, previous), keep(verdict_text_, row.framework, previous.framework),
       keep(verdict_text_, row.framework_op, previous.framework_op), row.gain_us_per_call});
}

std::span<const Row> Shelf::records_like(const support::Key& key) const {
  const std::string sizes = join_sizes(key.sizes);
  const auto shape = [](const Row& row) { return std::pair{row.family, row.sizes}; };
  return equal_rows(records_, shape({.family = key.family, .sizes = sizes}), shape);
}

std::span<const VerdictRow> Shelf::verdicts_of(const Row& key) const {
  const auto key_of = [](const Row& row) { return std::tuple{row.family, row.sizes, row.variant}; };
  return equal_rows(verdicts_, key_of(key), key_of);
}

std::vector<Shelf::Neighbour> Shelf::nearest(const support::Key& key, const Lanes& lanes,
                                             std::size_t limit) const {
  if (limit == 0) return {};
  const std::string sizes = join_sizes(key.sizes);
  std::vector<float> wanted(key.sizes.size());
  std::ranges::transform(key.sizes, wanted.begin(), log_size);
  const auto order = [](const Neighbour& n) { return std::pair{n.distance, n.variant_distance}; };

  std::vector<Neighbour> best;
  for (const Row& row : equal_rows(records_, std::string_view{key.family}, &Row::family)) {
    const auto index = static_cast<std::size_t>(&row - records_.data());
    const std::size_t start = log_starts_[index];
    if (log_starts_[index + 1] - start != wanted.size()) continue;
    float distance = 0;
    for (std::size_t i = 0; i < wanted.size(); ++i)
      distance += std::abs(logs_[start + i] - wanted[i]);
    if (best.size() == limit && distance > best.back().distance) continue;
    if (row.sizes == sizes || !allows(lanes, row.lane)) continue;
    const Neighbour found{.distance = distance,
                          .variant_distance = variant_distance(row.variant, key.variant),
                          .row = &row};
    best.insert(std::ranges::upper_bound(best, order(found), {}, order), found);
    if (best.size() > limit) best.pop_back();
  }
  return best;
}

bool allows(const Lanes& lanes, std::string_view lane) {
  return std::ranges::find(lanes, lane) != lanes.end();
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
