// Merging, pruning, and the stored formats.
#include <algorithm>
#include <array>
#include <random>

#include "bank/json_lines.h"
#include "tests/bank/samples.h"

namespace aoe::bank {
namespace {

const fs::path kFixtures{AOE_BANK_FIXTURES};

std::string exported(const fs::path& folder) {
  std::ostringstream out;
  write_json_lines(out, "chip", all_entries(folder));
  return out.str();
}

std::string edited(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

ChipEntries parsed(const std::string& text) { return parse_json_lines(text, "in.jsonl"); }

/// Tunes, merges and prunes at random among `banks`.
void use_at_random(std::vector<Bank>& banks, std::mt19937& random) {
  for (int step = 0; step < 40; ++step) {
    Bank& bank = banks[random() % banks.size()];
    const support::Key key = sized({static_cast<std::int64_t>(random() % 3)});
    const auto action = random() % 8;
    if (action == 0) {
      prune(bank.folder());
    } else if (action < 3) {
      merge_entries(bank.folder(), all_entries(banks[random() % banks.size()].folder()));
    } else {
      Strings compared;
      for (const Record& record : bank.records(key)) compared.push_back(record.id);
      bank.store(record_of(key, std::to_string(step)), compared);
    }
  }
}

}  // namespace

TEST_CASE("a merge depends on neither order nor repetition") {
  const TempFolder temp;
  std::mt19937 random{GENERATE(1U, 2U)};
  std::vector banks{Bank{temp.path() / "a"}, Bank{temp.path() / "b"}, Bank{temp.path() / "c"}};
  use_at_random(banks, random);

  std::array<std::size_t, 3> order{0, 1, 2};
  Strings results;
  do {
    const fs::path into = temp.path() / std::to_string(results.size());
    for (const std::size_t i : order) merge_entries(into, all_entries(banks[i].folder()));
    const Changes again = merge_entries(into, all_entries(banks[order[0]].folder()));
    CHECK(again.added + again.replaced == 0);
    results.push_back(exported(into));
    CHECK(results.back() == results.front());
  } while (std::ranges::next_permutation(order).found);
  CHECK(parsed(results.front()).at("chip") == all_entries(temp.path() / "0"));
}

TEST_CASE("banks that disagree keep both tilings, and a merge does not revive a pruned record") {
  const TempFolder temp;
  Bank here{temp.path() / "here"};
  Bank there{temp.path() / "there"};
  const std::string ours = here.store(record_of(kKey, "ours", 9));
  const std::string theirs = there.store(record_of(kKey, "theirs", 8));
  merge_entries(here.folder(), all_entries(there.folder()));
  CHECK(tilings(here.records(kKey)) == Strings{"theirs", "ours"});

  here.store(record_of(kKey, "ours", 11), {ours, theirs});
  CHECK(prune(here.folder()) == 2);
  CHECK_THAT(exported(here.folder()), !mentions("theirs"));
  const std::vector<Entry> stale = all_entries(there.folder());
  merge_entries(there.folder(), parsed(exported(here.folder())).at("chip"));
  merge_entries(here.folder(), stale);
  CHECK(tilings(here.records(kKey)) == Strings{"ours"});
  CHECK(tilings(there.records(kKey)) == Strings{"ours"});
}

TEST_CASE("a bank and an export of version 1 still open") {
  const fs::path folder = kFixtures / "chip";
  const Snapshot snapshot = snapshot_of(folder);
  CHECK(tilings(snapshot.exact(kKey, kDirect)) == Strings{"mr=6,nr=2"});
  CHECK(snapshot.verdict(kKey, "pytorch", kDirect).value().framework_us == 12.5);
  CHECK(parsed(read_file(kFixtures / "chip.jsonl")).at("chip") == all_entries(folder));
  const TempFolder temp;
  fs::copy(folder, temp.path());
  Bank{temp.path()}.store(record_of(kKey, "new"));
  CHECK(verify(temp.path()) == 5);
}

TEST_CASE("the built-in bank's reader agrees with the full parser, however a line is spelled") {
  Record record = record_of(kKey, "tiling", 10, "winograd");
  Verdict verdict = verdict_of(kKey, 1.25e-3);
  record.id = verdict.id = "id";
  const TempFolder temp;
  const auto indexed = [&](const std::string& line) {
    write_file(temp.path() / "chip.jsonl", line);
    return index_json_lines(temp.path() / "chip.jsonl").at("chip").at(0);
  };
  for (const Entry& entry : {to_entry(record), to_entry(verdict)}) {
    const std::string line = to_line("chip", entry);
    CHECK(indexed(line).body == line);  // The full parser would have dropped the identity.
    for (const std::string& spelled :
         {line, edited(line, R"("replaced":false)", R"("replaced":true)"),
          edited(line, "64,", "64.0, "),
          edited(line, R"("kind")", R"("x":{"id":"inner"},"y\"id":"inner","kind")")}) {
      Entry fast = indexed(spelled);
      const Entry full = parse_line(spelled).entry;
      fast.body = full.body;
      CHECK(fast == full);
    }
    CHECK_THROWS_WITH(indexed(line.substr(0, line.size() - 5)), mentions("not valid JSON"));
    CHECK_THROWS_WITH(indexed(edited(line, R"("format":1)", R"("format":2)")), mentions("newer"));
  }
  CHECK(to_record(indexed(to_line("chip", to_entry(record)))) == record);
  CHECK_THROWS_WITH(
      indexed(edited(to_line("chip", to_entry(verdict)), R"("calls":2)", R"("calls":2.5)")),
      mentions("whole number"));
}

TEST_CASE("a bad import names the line and the cause") {
  const std::string text = read_file(kFixtures / "chip.jsonl");
  const auto with = [&](const std::string& from, const std::string& to) {
    parsed(edited(text, from, to));
  };
  CHECK_THROWS_WITH(parsed(text.substr(0, text.size() - 9)), mentions("line 4: not valid JSON"));
  CHECK_THROWS_WITH(with("\"format\":1", "\"format\":2"), mentions("newer release"));
  CHECK_THROWS_WITH(with("\"chip\"", "\"../chip\""), mentions("\"soc_version\" must be"));
  CHECK_THROWS_WITH(with("[64,", "[-64,"), mentions("line 1: \"sizes\" must be"));
  CHECK_THROWS_WITH(with("[64,", "[1e30,"), mentions("\"sizes\" must be"));
  CHECK_THROWS_WITH(with("\"tuned_us\"", "\"tuned\""), mentions("\"tuned_us\" is missing"));
  CHECK_THROWS_WITH(parsed(std::string(100'000, '[')), mentions("nested"));
}

TEST_CASE("an edited entry is refused, and nothing else of its import is stored") {
  const TempFolder temp;
  const std::string text = read_file(kFixtures / "chip.jsonl");
  merge_entries(temp.path(), parsed(text).at("chip"));
  CHECK(merge_entries(temp.path(), parsed(edited(text, "20.0", "20")).at("chip")).known == 4);
  const std::string changed = edited(edited(text, R"("id":")", R"("id":"new)"), "mr=6", "mr=7");
  CHECK_THROWS_WITH(merge_entries(temp.path(), parsed(changed).at("chip")), mentions("new id"));
  CHECK(exported(temp.path()) == text);
}

TEST_CASE("a later release's kinds and fields are preserved") {
  const TempFolder temp;
  const std::string text =
      edited(edited(read_file(kFixtures / "chip.jsonl"), "\"verdict\"", "\"wisdom\""), "\"lane\"",
             R"("joules":3,"lane")");
  merge_entries(temp.path(), parsed(text).at("chip"));
  CHECK(exported(temp.path()) == text);
  CHECK(snapshot_of(temp.path()).size() == 1);
}

}  // namespace aoe::bank
