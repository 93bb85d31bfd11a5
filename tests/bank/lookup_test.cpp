// Finding a bank, storing in it, and looking records and verdicts up.
#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "bank/json_lines.h"
#include "tests/bank/samples.h"

namespace aoe::bank {

TEST_CASE("the first variable that is set chooses the folder, and nothing is created") {
  const TempFolder temp;
  const std::string root = temp.path();
  const auto purpose = GENERATE(Purpose::Reuse, Purpose::Tuning);
  support::Environment variables{.home = root + "/home"};
  CHECK(locate(variables, "chip", purpose).folder ==
        root + "/home/Ascend/latest/data/aoe/custom/op/chip");
  variables.ascend_cache_path = root + "/cache";
  CHECK(locate(variables, "chip", purpose).folder == root + "/cache/aoe_data/chip");
  CHECK(locate(variables, "chip", purpose).rule == "ASCEND_CACHE_PATH");
  variables.tune_bank_path = fs::relative(root).string() + "/";
  const Location location = locate(variables, "chip", purpose);
  CHECK(location.folder.is_absolute());
  CHECK(fs::weakly_canonical(location.folder) == fs::canonical(root) / "chip");
  CHECK(location.rule == "TUNE_BANK_PATH");
  CHECK(Snapshot{location}.warnings().empty());
  CHECK(fs::is_empty(root));
}

TEST_CASE("a bad variable is named, with no fall-through") {
  const TempFolder temp;
  const std::string root = temp.path();
  write_file(root + "/file", "");
  const auto tuning = [](const support::Environment& variables) {
    locate(variables, "chip", Purpose::Tuning);
  };
  CHECK_THROWS_WITH(tuning({.tune_bank_path = root + "/no", .home = root}),
                    mentions("TUNE_BANK_PATH=" + root + "/no does not exist"));
  CHECK_THROWS_WITH(tuning({.tune_bank_path = root + "/file"}), mentions("is not a folder"));
  CHECK_THROWS_WITH(tuning({.ascend_cache_path = root + "/file/below"}),
                    mentions("ASCEND_CACHE_PATH="));
  CHECK_THROWS_WITH(tuning({.builtin_bank_path = root + "/no", .home = root}),
                    mentions("AOE_BUILTIN_BANK_PATH="));
  CHECK_THROWS_AS(tuning({}), std::invalid_argument);
  CHECK_THROWS_WITH(locate({.home = root}, "../up", Purpose::Reuse), mentions("soc_version"));
}

TEST_CASE("a record comes back as it was stored, with its author, date and id") {
  const TempFolder temp;
  Bank bank{temp.path() / "chip"};
  Record record =
      record_of({.family = "it's; DROP TABLE entries", .variant = "ü/\"x\"\n"}, "mr=4", 0.1);
  record.state = SearchState::CutShort;
  record.id = bank.store(record);
  const Record found = bank.records(record.key).at(0);
  CHECK_THAT(found.author, mentions("@"));
  CHECK(found.date.size() == std::string{"2026-01-31T12:00:00Z"}.size());
  record.author = found.author;
  record.date = found.date;
  CHECK(found == record);
  CHECK(snapshot_of(bank.folder()).exact(record.key, kDirect).at(0).record == record);
  record.tuned_us = std::numeric_limits<double>::quiet_NaN();
  CHECK_THROWS_WITH(bank.store(record), mentions("tuned_us"));
}

TEST_CASE("a record replaces only those of its accuracy class that it was compared with") {
  const TempFolder temp;
  Bank bank{temp.path() / "chip"};
  const std::string first = bank.store(record_of(kKey, "first", 5));
  const std::string winograd = bank.store(record_of(kKey, "winograd", 8, "winograd"));
  const Snapshot before = snapshot_of(bank.folder());
  const std::string colleague = bank.store(record_of(kKey, "colleague", 30), {first});
  const std::string ours = bank.store(record_of(kKey, "ours", 20), {first, winograd});

  const Snapshot after = snapshot_of(bank.folder());
  CHECK(tilings(after.exact(kKey, kBoth)) == Strings{"winograd", "ours", "colleague"});
  CHECK(tilings(after.exact(kKey, kDirect)) == Strings{"ours", "colleague"});
  CHECK(tilings(before.exact(kKey, kDirect)) == Strings{"first"});
  bank.store(record_of(kKey, "settled", 40), {colleague, ours});
  CHECK(tilings(bank.records(kKey)) == Strings{"winograd", "settled"});
}

TEST_CASE("lookup goes exact, variant, nearest, and custom before built-in") {
  const TempFolder temp;
  Bank shipped{temp.path() / "shipped"};
  shipped.store(record_of(kKey, "built-in", 1), {shipped.store(record_of(kKey, "outdated", 1))});
  shipped.store(record_of(sized({64, 64, 96}), "built-in near"));
  const support::Environment variables{.tune_bank_path = temp.path(),
                                       .builtin_bank_path = temp.path()};
  CHECK(locate(variables, "chip", Purpose::Reuse).builtin_file.empty());
  {
    std::ofstream out{temp.path() / "chip.jsonl"};
    write_json_lines(out, "chip", all_entries(shipped.folder()));
    write_json_lines(out, "chip", all_entries(shipped.folder()));
  }
  Bank bank{temp.path() / "chip"};
  bank.store(record_of(sized({640, 64, 64}), "far"));
  bank.store(record_of(sized({64, 32, 64}), "near"));
  bank.store(record_of(sized(kKey.sizes, "relu.t8"), "unlike variant", 1));
  bank.store(record_of(sized(kKey.sizes, "relu.t2"), "like variant"));
  bank.store(record_of(kKey, "exact"));
  bank.store(record_of(sized({64, 64, 65}), "ruled out", 1, "winograd"));
  bank.store(record_of(sized({64, 64}), "other rank"));
  bank.store(record_of({.family = "conv", .sizes = kKey.sizes, .variant = "t2"}, "other family"));

  const Snapshot snapshot{locate(variables, "chip", Purpose::Reuse)};
  const std::vector<Match> matches = snapshot.lookup(kKey, kDirect, 20);
  REQUIRE(tilings(matches) == Strings{"exact", "built-in", "like variant", "unlike variant",
                                      "built-in near", "near", "far"});
  CHECK((matches[1].builtin && !matches[0].builtin));
  CHECK(name_of(matches[1].source) == "exact");
  CHECK(name_of(matches[2].source) == "variant");
  CHECK(name_of(matches[5].source) == "nearest");
  CHECK(matches[5].distance == Approx(1));
  CHECK(tilings(snapshot.lookup(kKey, kDirect, 1)) == Strings{"exact"});
  CHECK(Snapshot{}.lookup(kKey, kDirect).empty());
}

TEST_CASE("the nearest records are those that a full search finds") {
  const TempFolder temp;
  std::mt19937 random{7};
  const auto random_key = [&] {
    std::uniform_int_distribution<std::int64_t> size{1, 3000};
    return sized({size(random), size(random), size(random)});
  };
  std::vector<Entry> entries;
  std::vector<support::Key> keys;
  for (int n = 0; n < 300; ++n) {
    Record record = record_of(keys.emplace_back(random_key()), "tiling");
    record.id = std::to_string(n);
    entries.push_back(to_entry(record));
  }
  merge_entries(temp.path(), entries);
  const Snapshot snapshot = snapshot_of(temp.path());
  for (int round = 0; round < 20; ++round) {
    const support::Key wanted = random_key();
    std::vector<double> distances;
    for (const support::Key& key : keys) {
      double& distance = distances.emplace_back();
      for (std::size_t i = 0; i < 3; ++i) {
        distance += std::abs(std::log2(key.sizes[i]) - std::log2(wanted.sizes[i]));
      }
    }
    std::ranges::sort(distances);
    const std::vector<Match> matches = snapshot.lookup(wanted, kDirect, 4);
    REQUIRE(matches.size() == 4);
    for (std::size_t i = 0; i < 4; ++i)
      CHECK(matches[i].distance == Approx(distances[i]).margin(1e-4));
  }
}

TEST_CASE("the latest verdict counts, and gains are summed by operator") {
  const TempFolder temp;
  Bank bank{temp.path() / "chip"};
  bank.store(verdict_of(kKey, 10));
  bank.store(verdict_of(kKey, 60));
  bank.store(verdict_of(kKey, 20, "winograd"));
  bank.store(verdict_of(sized({1, 2, 3}), 45));
  const Snapshot snapshot = snapshot_of(bank.folder());
  CHECK_FALSE(snapshot.verdict(kKey, "pytorch", kDirect).value().won());
  CHECK(snapshot.verdict(kKey, "pytorch", kBoth).value().our_us == 20);
  CHECK_FALSE(snapshot.verdict(kKey, "jax", kBoth));
  CHECK_FALSE(snapshot.verdict(sized(kKey.sizes, "t4"), "pytorch", kBoth));
  CHECK(snapshot.gain_us_per_call("pytorch", kDirect).at("aten::mm") == Approx(5 * 2 / 10.0));
  CHECK(snapshot.gain_us_per_call("pytorch", kBoth).at("aten::mm") == Approx(35 * 2 / 10.0));

  Bank other{temp.path() / "other"};
  other.store(verdict_of(kKey, 40));
  merge_entries(other.folder(), all_entries(bank.folder()));
  CHECK(snapshot_of(other.folder()).verdict(kKey, "pytorch", kDirect).value().our_us == 40);
}

}  // namespace aoe::bank
