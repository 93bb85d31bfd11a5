// The bank commands that show records: list and show.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "tools/cli/bank_command.h"
#include "tools/cli/print.h"

namespace aoe::cli {
namespace {

using Json = nlohmann::ordered_json;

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

int list_bank(const std::filesystem::path& folder, const bank::RecordFilter& filter, bool as_json) {
  const std::vector<bank::Record> records = bank::list_records(folder, filter);
  if (as_json) {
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
  const auto [whole, entries] = bank::history_of(folder, key);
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
