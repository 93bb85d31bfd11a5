// Damage within one entry, which leaves the file a well-formed database.
#include "tests/bank/samples.h"

namespace aoe::bank {

TEST_CASE("every flipped bit of an entry is found") {
  const TempFolder temp;
  const fs::path file = database_file(temp.path());
  Bank bank{temp.path()};
  SECTION("a record") { bank.store(record_of(kKey, "tiling")); }
  SECTION("a verdict") { bank.store(verdict_of(kKey, 3)); }
  SECTION("a pruned record") {
    Record record = record_of(kKey, "tiling");
    record.id = "id";
    Entry entry = to_entry(record);
    entry.replaced = true;
    merge_entries(temp.path(), {&entry, 1});
    REQUIRE(prune(temp.path()) == 1);
  }
  REQUIRE(verify(temp.path()) == 1);

  // The table is the second page, and its index the third. Each has one cell, at its end.
  constexpr std::size_t kPage = 4096;
  const std::string intact = read_file(file);
  const auto byte_at = [&](std::size_t at) { return static_cast<unsigned char>(intact.at(at)); };
  std::fstream stream{file, std::ios::binary | std::ios::in | std::ios::out};
  const auto put = [&](std::size_t at, unsigned byte) {
    stream.seekp(static_cast<std::streamoff>(at)).put(static_cast<char>(byte)).flush();
  };
  for (const std::size_t page : {kPage, 2 * kPage}) {
    const std::size_t cell = page + byte_at(page + 8) * std::size_t{256} + byte_at(page + 9);
    for (std::size_t at = cell; at < page + kPage; ++at) {
      for (unsigned bit = 0; bit < 8; ++bit) {
        put(at, byte_at(at) ^ (1U << bit));
        CAPTURE(page, at - cell, bit);
        CHECK_THROWS_AS(verify(temp.path()), Damaged);
      }
      put(at, byte_at(at));
    }
  }
}

TEST_CASE("a damaged entry is not found, is not merged, and is left out of a salvage") {
  const TempFolder temp;
  fill(temp.path(), 3);
  run_sql(database_file(temp.path()),
          "UPDATE entries SET body = replace(body, 'gcc 12', 'gcc 13') WHERE id = 'id1'");
  CHECK(snapshot_of(temp.path()).size() == 2);
  CHECK(Bank{temp.path()}.records(sized({1, 1, 1})).empty());
  CHECK_THROWS_WITH(all_entries(temp.path()), mentions("entry id1"));
  CHECK(salvage(temp.path()).entries == 2);
}

}  // namespace aoe::bank
