// Times a large bank in its worst case for lookup: every record in one family, each with a verdict.
// `bank_benchmark FOLDER` also leaves the largest bank there, for timing `aoe.enable()`.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <exception>
#include <fstream>
#include <random>
#include <stdexcept>

#include "bank/bank.h"
#include "bank/files.h"
#include "bank/json_lines.h"
#include "bank/maintenance.h"
#include "bank/snapshot.h"

namespace aoe::bank {
namespace {

using support::Key;

template <class Work>
double median_us(std::size_t runs, Work work) {
  std::vector<double> times;
  for (std::size_t run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work(run);
    const auto elapsed = std::chrono::steady_clock::now() - start;
    times.push_back(std::chrono::duration<double, std::micro>{elapsed}.count());
  }
  std::ranges::sort(times);
  return times[runs / 2];
}

Key random_key(std::mt19937& random) {
  Key key{.family = "conv.f32.stride1x1.pad1x1.dilation1x1", .variant = "nchw.oihw.nchw.t2"};
  key.sizes.resize(7);
  for (std::int64_t& size : key.sizes) size = std::uniform_int_distribution{1, 512}(random);
  return key;
}

Record record_for(const Key& key) {
  return {.key = key,
          .op = "conv",
          .description = "conv 8x64x56x56 * 64x64x3x3",
          .tiling = "algorithm=direct,mr=6,nr=2,kc=256,mc=96,nc=512,order=mnk,pack=1,unroll=4",
          .tuned_us = 1234.5678,
          .default_us = 2345.6789,
          .compiler = "gcc 12.2.0",
          .author = "someone@somewhere",
          .date = "2026-01-31T12:00:00Z",
          .id = "06550000000001-0a0a0a0a"};
}

Verdict verdict_for(const Record& record) {
  return {.key = record.key,
          .tiling = record.tiling,
          .framework = "pytorch",
          .release = "2.13.0",
          .framework_op = "aten::convolution",
          .framework_us = record.default_us,
          .our_us = record.tuned_us,
          .author = record.author,
          .date = record.date,
          .id = record.id};
}

void measure_builtin(std::size_t count) {
  const HiddenFolder scratch{std::filesystem::temp_directory_path()};
  const Location location{.builtin_file = scratch.path() / "chip.jsonl"};
  std::mt19937 random{1};
  std::ofstream file{location.builtin_file};
  for (std::size_t n = 0; n < count; ++n) {
    const Record record = record_for(random_key(random));
    write_json_lines(file, "chip", std::array{to_entry(record), to_entry(verdict_for(record))});
  }
  file.close();
  const double open_us = median_us(5, [&](std::size_t) {
    if (Snapshot{location}.size() != count) throw std::logic_error("the export lost an entry");
  });
  fmt::print("A built-in bank of {} records loads in {:.1f} ms\n", count, open_us / 1e3);
}

void measure(std::size_t count, const char* keep_in) {
  const HiddenFolder scratch{std::filesystem::temp_directory_path()};
  const AccuracyClasses accuracy_classes{""};
  std::mt19937 random{1};
  std::vector<Key> keys;
  std::vector<Entry> entries;
  for (std::size_t n = 0; n < count; ++n) {
    const Record record = record_for(keys.emplace_back(random_key(random)));
    entries.push_back(to_entry(record));
    entries.push_back(to_entry(verdict_for(record)));
  }
  merge_entries(scratch.path() / "source", entries);

  const Location location{.folder = keep_in != nullptr ? keep_in : scratch.path() / "merged"};
  const double merge_us = median_us(1, [&](std::size_t) {
    merge_entries(location.folder, read_entries(scratch.path() / "source", Database::Scope::All));
  });
  const auto require = [](bool found) {
    if (!found) throw std::logic_error("the bank lost an entry");
  };
  const double open_us = median_us(5, [&](std::size_t) {
    require(!Snapshot{location}.gain_us_per_call("pytorch", accuracy_classes).empty());
  });
  const Snapshot snapshot{location};
  const double exact_us = median_us(
      1000, [&](std::size_t n) { require(!snapshot.exact(keys[n], accuracy_classes).empty()); });
  const double nearest_us = median_us(100, [&](std::size_t) {
    require(!snapshot.lookup(random_key(random), accuracy_classes).empty());
  });
  Bank bank{location.folder};
  const double store_us = median_us(20, [&](std::size_t n) { bank.store(record_for(keys[n])); });
  fmt::print("{:>8} {:>12.1f} {:>9.1f} {:>11.2f} {:>9.2f} {:>8.2f}\n", count, open_us / 1e3,
             exact_us, nearest_us / 1e3, store_us / 1e3, merge_us / 1e6);
}

}  // namespace
}  // namespace aoe::bank

int main(int argc, char** argv) {
  std::puts(" records  snapshot ms  exact us  nearest ms  store ms  merge s");
  try {
    for (const std::size_t count : {1'000, 10'000}) aoe::bank::measure(count, nullptr);
    aoe::bank::measure(100'000, argc > 1 ? argv[1] : nullptr);
    aoe::bank::measure_builtin(2'000);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "bank_benchmark: %s\n", error.what());
    return 1;
  }
}
