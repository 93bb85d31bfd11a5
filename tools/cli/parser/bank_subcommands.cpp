#include "tools/cli/parser/bank_subcommands.h"

#include <filesystem>
#include <memory>

#include "compiler/plan/bank_location.h"
#include "support/environment.h"
#include "tools/cli/bank_command.h"
#include "tools/cli/parser/options.h"

namespace aoe::cli {

void add_bank(CLI::App& app, Action& action) {
  struct Flags {
    std::string soc_version;
    std::string operand;
    std::vector<std::string> sources;
    bool with_authors = false;
    bank::RecordFilter list;
    bool as_json = false;
    DeviceFlags device;
  };
  using Folder = const std::filesystem::path&;
  using enum bank::Purpose;
  auto flags = std::make_shared<Flags>();
  CLI::App* group = app.add_subcommand("bank", "Look at, share and repair the custom bank");
  group->require_subcommand(1);
  const auto add = [&](const char* name, const char* help, bank::Purpose purpose,
                       const std::function<int(Folder)>& command) {
    return group->add_subcommand(name, help)->callback([&action, flags, purpose, command] {
      action = [flags, purpose, command] {
        const support::Environment environment = support::read_environment();
        const bool chosen = flags->device.target || flags->device.number;
        const target::Chip chip =
            chosen ? choose_device(flags->device, environment).chip() : target::host_chip();
        Folder folder = plan::locate_bank(environment, purpose, chip).folder;
        return command(flags->soc_version.empty() ? folder
                                                  : folder.parent_path() / flags->soc_version);
      };
    });
  };

  CLI::App* list = add("list", "List each key's best record", Reuse, [flags](Folder folder) {
    return list_bank(folder, flags->list, flags->as_json);
  });
  list->add_option("--key", flags->list.key, "Only keys that contain this");
  list->add_option("--op", flags->list.op, "Only this operator");
  list->add_option("--author", flags->list.author, "Only this user's, or user@host's");
  list->add_option("--state", flags->list.state, "Only searches in this state")
      ->check(CLI::IsMember({"finished", "cut_short", "interrupted"}));
  list->add_flag("--all", flags->list.all, "Also the other current records of each key");
  list->add_flag("--json", flags->as_json, "Print a JSON array");
  CLI::App* show =
      add("show", "Show a key's records, verdicts and history", Reuse,
          [flags](Folder folder) { return show_bank_key(folder, flags->operand, flags->as_json); });
  show->add_option("key", flags->operand, "A key, or a part that only one key has")->required();
  show->add_flag("--json", flags->as_json, "Print one JSON object");
  CLI::App* save = add("export", "Write the bank as JSON Lines", Reuse, [flags](Folder folder) {
    return export_bank(folder, flags->operand, flags->with_authors);
  });
  save->add_flag("--with_authors", flags->with_authors, "Keep each entry's user@host");
  save->add_option("file", flags->operand, "- for the standard output")->required();
  add("import", "Add the entries of an export", Tuning,
      [flags](Folder folder) { return import_bank(folder, flags->operand); })
      ->add_option("file", flags->operand, "- for the standard input")
      ->required();
  add("merge", "Add the entries of other banks", Tuning,
      [flags](Folder folder) { return merge_banks(folder, flags->sources); })
      ->add_option("folders", flags->sources, "Each as it would be given in TUNE_BANK_PATH")
      ->required();
  CLI::App* prune = add("prune", "Forget the history of replaced entries", Reuse, prune_bank);
  CLI::App* verify = add("verify", "Check the bank, and salvage a damaged one", Reuse, verify_bank);
  for (CLI::App* command : {list, show, save, prune, verify}) {
    add_device(*command, flags->device);
    command->add_option("--soc_version", flags->soc_version, "Another chip's bank")
        ->excludes("--device_target", "--device")
        ->check([](const std::string& name) {
          return std::string{bank::is_soc_version(name) ? ""
                                                        : "expected a name like amd-zen3-avx2"};
        });
  }
  CLI::App* init = group->add_subcommand("init", "Prepare a folder for a team's bank");
  init->add_option("--shared", flags->operand, "The folder, which its group may then write to")
      ->required();
  init->callback(
      [&action, flags] { action = [flags] { return init_shared_bank(flags->operand); }; });
}

}  // namespace aoe::cli
