// The bank commands that show records: list and show.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <utility>

#include "bank/maintenance.h"
#include "tools/cli/bank_command.h"
#include "tools/cli/outputs.h"

namespace aoe::cli {
namespace {

using Json = nlohmann::ordered_json;
using Scope = bank::Database::Scope;

void print_json(const Json& value) {
  print(value.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
}

Json to_json(const bank::Record& record) {
  return {{"key", record.key.text()},
          {"op", record.op},
          {"description", record.description},
          {"lane", record.accuracy_class},
          {"tiling", record.tiling},
          {"default_us", record.default_us},
          {"tuned_us", record.tuned_us},
          {"trials", record.trials},
          {"state", name_of(record.state)},
          {"generator_version", record.generator_version},
          {"compiler", record.compiler},
          {"author", record.author},
          {"date", record.date},
          {"id", record.id}};
}

Json to_json(const bank::Verdict& verdict) {
  return {{"lane", verdict.accuracy_class},
          {"tiling", verdict.tiling},
          {"framework", verdict.framework},
          {"release", verdict.release},
          {"framework_op", verdict.framework_op},
          {"framework_us", verdict.framework_us},
          {"our_us", verdict.our_us},
          {"won", verdict.won()},
          {"busy", verdict.busy},
          {"calls", verdict.calls},
          {"op_calls", verdict.op_calls},
          {"author", verdict.author},
          {"date", verdict.date},
          {"id", verdict.id}};
}

bool passes(const bank::Record& record, const BankListOptions& filter) {
  return record.key.text().find(filter.key) != std::string::npos &&
         (filter.op.empty() ||
          ('+' + record.op + '+').find('+' + filter.op + '+') != std::string::npos) &&
         (filter.author.empty() || (record.author + '@').starts_with(filter.author + '@')) &&
         (filter.state.empty() || name_of(record.state) == filter.state);
}

std::vector<bank::Record> listed_records(const std::filesystem::path& folder,
                                         const BankListOptions& options) {
  std::map<std::string, std::vector<bank::Record>> by_key;
  for (const bank::Entry& entry : bank::read_entries(folder, Scope::Current)) {
    if (entry.kind == bank::kRecordKind) by_key[entry.key_text()].push_back(to_record(entry));
  }
  std::vector<bank::Record> listed;
  for (auto& [key, records] : by_key) {
    std::ranges::stable_sort(records, {}, &bank::Record::tuned_us);
    if (!options.all) records.resize(1);
    for (bank::Record& record : records) {
      if (passes(record, options)) listed.push_back(std::move(record));
    }
  }
  return listed;
}

void print_table(const std::vector<bank::Record>& records) {
  std::size_t width = 2;
  for (const bank::Record& record : records) width = std::max(width, record.op.size());
  print("{:<{}}  {:>11}  {:>11}  {:>6}  {:<11}  key\n", "op", width, "default us", "tuned us",
        "trials", "state");
  for (const bank::Record& record : records) {
    print("{:<{}}  {:>11.1f}  {:>11.1f}  {:>6}  {:<11}  {}\n", record.op, width, record.default_us,
          record.tuned_us, record.trials, name_of(record.state), record.key.text());
  }
}

std::string whole_key(const std::vector<bank::Entry>& entries, const std::string& part,
                      const std::filesystem::path& folder) {
  std::set<std::string> keys;
  for (const bank::Entry& entry : entries) {
    std::string key = entry.key_text();
    if (key == part) return key;
    if (key.find(part) != std::string::npos) keys.insert(std::move(key));
  }
  if (keys.size() == 1) return *keys.begin();
  if (keys.empty()) {
    throw std::invalid_argument(fmt::format(
        "The bank {} has no key with '{}'. See `aoe bank list`.", folder.string(), part));
  }
  throw std::invalid_argument(fmt::format(
      "'{}' is part of {} keys. Choose one from `aoe bank list --key`.", part, keys.size()));
}

std::string heading(const bank::Entry& entry, const std::string& date, const std::string& author) {
  return fmt::format("{} {}{}{}, {}{}{}", entry.replaced ? "Replaced" : "Current",
                     entry.accuracy_class, entry.accuracy_class.empty() ? "" : " ", entry.kind,
                     date, author.empty() ? "" : " by ", author);
}

void print_record(const bank::Entry& entry) {
  const bank::Record record = to_record(entry);
  print("\n{}\n", heading(entry, record.date, record.author));
  print("  subgraph  {}\n", record.description);
  print("  tiling    {}\n", record.tiling);
  print("  time      {:.1f} us; the default took {:.1f} us\n", record.tuned_us, record.default_us);
  print("  search    {} trials, {}\n", record.trials, name_of(record.state));
  print("  built by  generator {}, {}\n", record.generator_version, record.compiler);
}

void print_verdict(const bank::Entry& entry) {
  const bank::Verdict verdict = to_verdict(entry);
  print("\n{}\n", heading(entry, verdict.date, verdict.author));
  print("  against   {} {}, {}\n", verdict.framework, verdict.release, verdict.framework_op);
  print("  tiling    {}\n", verdict.tiling);
  print("  {:<10}{:.1f} us to its {:.1f} us{}\n", verdict.won() ? "won" : "lost", verdict.our_us,
        verdict.framework_us, verdict.busy ? ", on a busy machine" : "");
}

}  // namespace

int list_bank(const std::filesystem::path& folder, const BankListOptions& options) {
  const std::vector<bank::Record> records = listed_records(folder, options);
  if (options.as_json) {
    Json array = Json::array();
    for (const bank::Record& record : records) array.push_back(to_json(record));
    print_json(array);
  } else if (records.empty()) {
    print_error("No records to list in {}\n", folder.string());
  } else {
    print_table(records);
  }
  return 0;
}

int show_bank_key(const std::filesystem::path& folder, const std::string& key, bool as_json) {
  std::vector<bank::Entry> entries = bank::read_entries(folder, Scope::All);
  const std::string whole = whole_key(entries, key, folder);
  std::erase_if(entries, [&](const auto& e) { return e.body.empty() || e.key_text() != whole; });
  // Current ones first, and each group newest first.
  std::ranges::reverse(entries);
  std::ranges::stable_sort(entries, {}, [](const auto& e) { return std::tie(e.replaced, e.kind); });

  if (!as_json) {
    print("{}\n", whole);
    for (const bank::Entry& entry : entries) {
      if (entry.kind == bank::kRecordKind) print_record(entry);
      if (entry.kind == bank::kVerdictKind) print_verdict(entry);
    }
    return 0;
  }
  Json shown = {{"key", whole}, {"records", Json::array()}, {"verdicts", Json::array()}};
  for (const bank::Entry& entry : entries) {
    const bool is_record = entry.kind == bank::kRecordKind;
    if (!is_record && entry.kind != bank::kVerdictKind) continue;
    Json item = is_record ? to_json(to_record(entry)) : to_json(to_verdict(entry));
    item["replaced"] = entry.replaced;
    shown[is_record ? "records" : "verdicts"].push_back(std::move(item));
  }
  print_json(shown);
  return 0;
}

}  // namespace aoe::cli
