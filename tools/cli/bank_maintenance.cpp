// The bank commands that move or repair records: export, import, merge, prune, verify and init.
#include <fmt/format.h>

#include <algorithm>
#include <sstream>
#include <stdexcept>
#include <system_error>

#include "bank/files.h"
#include "bank/json_lines.h"
#include "bank/location.h"
#include "bank/maintenance.h"
#include "bank/timings.h"
#include "support/atomic_file.h"
#include "support/output_file.h"
#include "support/text_file.h"
#include "tools/cli/bank_command.h"
#include "tools/cli/print.h"

namespace aoe::cli {
namespace {

namespace fs = std::filesystem;
using Scope = bank::Database::Scope;

std::string read_export(const fs::path& file) {
  constexpr std::size_t kMostExportBytes = std::size_t{1} << 30U;  // About two million entries.
  try {
    return support::read_text_file(file, kMostExportBytes);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format(
        "Cannot import {}. Import takes an export, and `aoe bank merge` a bank's folder.",
        error.what()));
  }
}

void add_and_report(const fs::path& folder, const std::vector<bank::Entry>& entries) {
  const bank::Changes changes = bank::merge_entries(folder, entries);
  print("{}: {} added, {} replaced, {} already there\n", folder.string(), changes.added,
        changes.replaced, changes.known);
  const auto unknown = std::ranges::find_if(entries, [](const bank::Entry& entry) {
    return entry.kind != bank::kRecordKind && entry.kind != bank::kVerdictKind &&
           entry.kind != bank::kTimingsKind;
  });
  if (unknown != entries.end()) {
    print_error("aoe: warning: this release keeps entries of kind '{}', but does not use them\n",
                unknown->kind);
  }
}

/// Reports a bad source, so that the others are still merged.
template <class Work>
void attempt(bool& all_good, Work work) {
  try {
    work();
  } catch (const std::invalid_argument& error) {
    print_error("aoe: {}\n", error.what());
    all_good = false;
  }
}

}  // namespace

int export_bank(const fs::path& folder, const fs::path& file, bool with_authors) {
  std::error_code ignored;
  if (fs::is_directory(file, ignored) ||
      fs::equivalent(file, bank::database_file(folder), ignored)) {
    throw std::invalid_argument(fmt::format(
        "{} is a folder or the bank itself. Name a file, such as bank.jsonl.", file.string()));
  }
  std::vector<bank::Entry> entries = bank::read_entries(folder, Scope::All);
  if (!with_authors) std::ranges::transform(entries, entries.begin(), bank::without_author);
  std::ostringstream lines;
  bank::write_json_lines(lines, folder.filename().string(), entries);
  const std::string text = support::escape_controls(lines.view());
  if (file == "-") {
    print(text);
    check_printed();
  } else if (fs::is_other(file, ignored) || fs::is_symlink(file, ignored)) {
    support::write_bytes(file, text);
  } else {
    if (!fs::is_directory(fs::absolute(file).parent_path(), ignored)) {
      throw std::invalid_argument(
          fmt::format("Cannot write {}: its folder does not exist.", file.string()));
    }
    support::check_replaceable(file, file.string());
    support::AtomicFile output(file);  // An earlier export survives a failure of this one.
    output.append(text);
    output.commit();
  }
  print_error("Exported {} entries from {}\n", entries.size(), folder.string());
  return 0;
}

int import_bank(const fs::path& folder, const fs::path& file) {
  const bank::ChipEntries chips =
      bank::parse_json_lines(read_export(file == "-" ? "/dev/stdin" : file), file);
  if (chips.empty()) print("{} has no entries\n", file.string());
  for (const auto& [soc_version, entries] : chips) {
    add_and_report(folder.parent_path() / soc_version, entries);
  }
  return 0;
}

int merge_banks(const fs::path& folder, const std::vector<std::string>& sources) {
  bool all_good = true;
  std::vector<fs::path> banks;
  for (const std::string& source : sources) {
    attempt(all_good, [&] {
      for (const fs::path& found : bank::banks_in(source)) banks.push_back(found);
    });
  }
  for (const fs::path& source : banks) {
    attempt(all_good, [&] {
      add_and_report(folder.parent_path() / source.filename(),
                     bank::read_entries(source, Scope::All));
    });
  }
  return all_good ? 0 : 2;
}

int prune_bank(const fs::path& folder) {
  print("{}: {} replaced entries pruned\n", folder.string(), bank::prune(folder));
  return 0;
}

int verify_bank(const fs::path& folder) {
  try {
    print("{}: sound, {} entries\n", folder.string(), bank::verify(folder));
    if (const std::int64_t unchecked = bank::count_without_checksum(folder); unchecked > 0) {
      print(
          "{} of them are from an older release and have no checksum, so only their form was "
          "checked. The next run that writes to the bank adds checksums.\n",
          unchecked);
    }
    return 0;
  } catch (const bank::Damaged& damage) {
    print_error("aoe: {}\n", damage.what());
  }
  const bank::Salvage saved = bank::salvage(folder);
  print("Salvaged {} entries into {}\nTo use them, move {} away and give that file its name.\n",
        saved.entries, saved.file.string(), bank::database_file(folder).string());
  return 1;
}

int init_shared_bank(const fs::path& root) {
  bank::share_with_group(root);
  print("Everyone in the folder's group can now tune with TUNE_BANK_PATH={}\n",
        fs::canonical(root).string());
  return 0;
}

}  // namespace aoe::cli
