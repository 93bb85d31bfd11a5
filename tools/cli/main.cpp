// Each command is a plain function in a file of its own, so that only this one includes CLI11.
#include "tools/cli/main.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <exception>
#include <functional>
#include <iostream>
#include <memory>
#include <sstream>
#include <stdexcept>

#include "compiler/plan/bank_location.h"
#include "compiler/toolchain/scratch_folder.h"
#include "support/environment.h"
#include "support/signals.h"
#include "target/affinity.h"
#include "tools/cli/atc_command.h"
#include "tools/cli/bank_command.h"
#include "tools/cli/best_command.h"
#include "tools/cli/examples.h"
#include "tools/cli/info_command.h"
#include "tools/cli/launch_command.h"
#include "tools/cli/model_commands.h"
#include "tools/cli/print.h"
#include "tools/cli/replay_command.h"
#include "tools/cli/reproduce_command.h"
#include "tools/cli/submit_command.h"
#include "tools/cli/tune_command.h"
#include "tools/cli/unknown_flags.h"
#include "tuner/measure/worker.h"
#include "tuner/user/kernel_worker.h"

namespace aoe::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

/// What to run once every flag is parsed. It returns the exit status.
using Action = std::function<int()>;

/// `add(names, flag, value, help)` declares a flag whose text its command will check. One that
/// takes a list may be repeated: `separator` then joins its values.
auto text_flags(CLI::App& app) {
  return [&app](const char* names, TuneFlags::Flag& flag, const char* value, const char* help,
                const char* separator = nullptr) {
    if (separator == nullptr) {
      app.add_option_function<std::string>(
             names, [&flag](const std::string& typed) { flag = typed; }, help)
          ->type_name(value);
      return;
    }
    const auto join = [&flag, separator](const std::vector<std::string>& typed) {
      flag = fmt::to_string(fmt::join(typed, separator));
    };
    app.add_option_function<std::vector<std::string>>(names, join, help)
        ->type_name(value)
        ->allow_extra_args(false);
  };
}

void add_device(CLI::App& app, DeviceFlags& flags, const char* default_target = "Default: CPU") {
  const auto add = text_flags(app);
  add("--device_target", flags.target, "CPU|GPU|OpenCL", default_target);
  add("--device", flags.number, "N", "Which of them (default: ASCEND_DEVICE_ID, or 0)");
}

void add_info(CLI::App& app, Action& action) {
  auto as_json = std::make_shared<bool>();
  auto device = std::make_shared<DeviceFlags>();
  CLI::App* info = app.add_subcommand("info", "Show the devices, the compiler and the bank");
  info->add_flag("--json", *as_json, "Print one JSON object");
  add_device(*info, *device);
  info->callback([&action, as_json, device] {
    action = [as_json, device] { return run_info(support::read_environment(), *device, *as_json); };
  });
}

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
  list->add_option("--state", flags->list.state, "Only searches that ended so")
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

void add_replay(CLI::App& app, Action& action) {
  auto options = std::make_shared<ReplayOptions>();
  CLI::App* replay = app.add_subcommand("replay", "Run a search over a recorded space");
  replay
      ->add_option("file", options->file, "T4 results, or CSV with a column per knob, and time_ms")
      ->required();
  replay->add_option("--auto_tune_mode", options->mode, "GA (default), RL or random");
  replay->add_option("--max_trials", options->max_trials, "Rows to look at (default 100)")
      ->check(CLI::Range(1, 1'000'000'000));
  replay->add_option("--seed", options->seed, "The search's seed (default 0)");
  replay->add_option("--learning", options->learning, "RL's: all (default), policy, model or none");
  replay->add_flag("--json", options->as_json, "Print one JSON object");
  replay->callback([&action, options] { action = [options] { return run_replay(*options); }; });
}

void add_models(CLI::App& app, TuneFlags& flags) {
  const auto add = text_flags(app);
  converter::ModelFlags& model = flags.model;
  add("--model", model.model, "FILE", "An ONNX model");
  add("--framework", model.framework, "5", "ONNX, the default");
  add("--input_shape", model.input_shape, "SHAPES", R"(Such as "image:1,3,224,224;mask:1,128")",
      ";");
  add("--dynamic_batch_size", model.dynamic_batch_size, "SIZES", "For a first size of -1: 1,4,8");
  add("--dynamic_image_size", model.dynamic_image_size, "SIZES", R"(For two: "224,224;480,640")");
  add("--dynamic_dims", model.dynamic_dims, "SIZES", R"(For every -1, in turn: "1,64;8,128")");
  add("--singleop", model.singleop, "FILE", "JSON that lists single operators");
  add("--output", model.output, "NAME", "Write NAME.om; with --singleop, into this folder");
  add("--samples", model.samples, "DIR", "Real inputs: an .npz file for each run");
  add("--precision_mode", model.precision_mode, "MODE",
      "must_keep_origin_dtype (default), allow_fp32_to_bf16 or allow_mix_precision");
  add("--max_error", model.max_error, "ERROR", "For allow_mix_precision, relative (default 0.01)");
  add("--keep_dtype", model.keep_dtype, "FILE", "Nodes that keep their precision, one name a line");
  add("--graph_kernel_flags", flags.graph_kernel_flags, "FLAGS",
      R"(Such as "--opt_level=2 --dump_as_text")");
}

void add_sessions(CLI::App& app, Action& action) {
  auto flags = std::make_shared<SessionFlags>();
  const auto command = [&](const char* name, const char* help, int (*work)(const SessionFlags&)) {
    const auto add = text_flags(*app.add_subcommand(name, help)->callback([&action, flags, work] {
      action = [flags, work] { return work(*flags); };
    }));
    add("--model", flags->model, "FILE.om", "What atc wrote");
    add("--input", flags->input, "FILES", "a.npy,b.npy or name=a.npy (default: random inputs)",
        ",");
    add("--samples", flags->samples, "DIR", "In place of --input: an .npz file for each run");
    add("--seed", flags->seed, "N", "Of the random inputs (default 0)");
    add("--threads", flags->threads, "N", "Default: the physical cores");
    add("--device", flags->device, "N", "For a GPU's model (default: ASCEND_DEVICE_ID, or 0)");
    return add;
  };
  const auto to_run = command("run", "Run and time a converted model", run_model);
  to_run("--output", flags->output, "DIR", "Write each output there, as NAME.npy");
  to_run("--loop", flags->loop, "N", "Timed runs (default: a second's worth)");
  app.get_subcommand("run")
      ->add_option_function<std::string>(
          "--profile", [flags](const std::string& file) { flags->profile = file; },
          "Show the time by layer, and write a Chrome trace to the file if one is given")
      ->type_name("[TRACE.json]")
      ->expected(0, 1);
  const auto to_test = command("test", "Compare a converted model with the reference", test_model);
  to_test("--golden", flags->golden, "FILE",
          "The ONNX model, or --singleop file, it was made from");
  to_test("--threshold", flags->threshold, "ERROR", "The largest relative error (default 1e-4)");
}

void add_conversion(CLI::App& app, AtcFlags& flags) {
  const auto add = text_flags(app);
  TuneFlags& shared = flags.shared;
  add_models(app, shared);
  add_device(app, shared.device);
  add("--soc_version", flags.soc_version, "NAME", "Default: this machine. Portable: x86-64-v3");
  add("--threads", shared.threads, "N", "To choose tilings for (default: the physical cores)");
  add("--op_bank_path", flags.op_bank_path, "DIR", "The bank, unless TUNE_BANK_PATH is set");
  add("--auto_tune_mode", shared.auto_tune_mode, "MODE", "RL,GA, GA or RL tunes first");
  add("--time_budget", shared.time_budget, "SECONDS", "For that tuning (default: at most 600)");
  add("--max_trials", shared.max_trials, "N", "Its trials for each subgraph");
  add("--op_compiler_cache_mode", flags.cache_mode, "MODE", "enable (default), disable or force");
  add("--mode", flags.mode, "0|1", "0 converts (default), and 1 describes --om");
  add("--om", flags.om, "FILE.om", "With --mode 1");
  add("--json", flags.json, "FILE", "Where --mode 1 writes (default: the standard output)");
  add("--progress_bar", shared.progress_bar, "on|off", "Default: on");
  add("--log", shared.log, "LEVEL", "debug, info (default), warning, error or null");
  app.add_option("--report", shared.reports, "Write where each subgraph's tiling came from")
      ->type_name("FILE.json")
      ->allow_extra_args(false);
}

void add_problem(CLI::App& app, ProblemFlags& flags) {
  const auto add = text_flags(app);
  add("--problem", flags.file, "FILE", "A kernel of your own and its space, in the T1 format");
  add("--size", flags.sizes, "NAME=N", "Replaces one of its Sizes; may be repeated", ",");
  add("--soc_version", flags.soc_version, "NAME", "The bank's name for the device that it runs on");
}

void add_best(CLI::App& app, Action& action) {
  auto flags = std::make_shared<BestFlags>();
  CLI::App* best = app.add_subcommand("best", "Print the bank's tiling for a kernel of your own");
  add_problem(*best, flags->problem);
  best->get_option("--problem")->required();
  add_device(*best, flags->device, "Default: what its language needs, or CPU");
  const auto add = text_flags(*best);
  add("--threads", flags->threads, "N", "As it was tuned with");
  add("--header", flags->header, "FILE.h", "Write a #define for each knob there");
  best->add_flag("--json", flags->as_json, "Print one JSON object");
  best->callback([&action, flags] { action = [flags] { return run_best(*flags); }; });
}

void add_tuning(CLI::App& app, TuneFlags& flags) {
  const auto add = text_flags(app);
  add("--dump_path,--model_path", flags.dump_path, "DIR", "The dump to tune, from aoe.set_aoe");
  add_problem(app, flags.problem);
  add("--for", flags.consumer, "eager|graph|inference",
      "Tune single operators, fused subgraphs, or what atc needs");
  add("--job_type", flags.job_type, "1|2", "Tune operators (2), and fusion and layout too (1)");
  add("--auto_tune_mode", flags.auto_tune_mode, "MODE",
      "RL,GA (default), GA, RL, random or NO_TUNE");
  add("--time_budget", flags.time_budget, "SECONDS", "For the whole run (default: at most 600)");
  add("--max_trials", flags.max_trials, "N", "Trials for each subgraph");
  add("--seed", flags.seed, "N", "The search's seed (default 0)");
  add("--threads", flags.threads, "N", "Default: the dump's count, or the physical cores");
  add_device(app, flags.device, "Default: where the dump ran, or CPU");
  add("--tune_ops_file", flags.tune_ops_file, "FILE", "JSON: tune_ops_name, tune_ops_type lists");
  app.add_flag("--precompile_only", flags.precompile_only,
               "Only fill the kernel cache from the bank");
  add("--max_device_memory", flags.max_device_memory, "SIZE",
      "Leave out what needs more, e.g. 8GB");
  add("--shard", flags.shard, "I/N", "Tune this share of the work, I from 0");
  add("--python", flags.python, "PATH", "Races PyTorch (default: the Python beside aoe)");
  add("--progress_bar", flags.progress_bar, "on|off", "Default: on");
  add("--log", flags.log, "LEVEL", "debug, info (default), warning, error or null");
  app.add_option("--report", flags.reports, "Write the report; may be repeated")
      ->type_name("FILE.json|html")
      ->allow_extra_args(false);
}

using Words = std::vector<std::string>;

void add_launchers(CLI::App& app, Action& action, const char* program, const Words& command) {
  auto flags = std::make_shared<LaunchFlags>(LaunchFlags{program, command});
  CLI::App* dump = app.add_subcommand("dump", "Dump a step of the unedited script after --");
  dump->add_option("--dump_path", flags->dump_path, "The folder for the dump")->required();
  dump->add_option("--skip", flags->skip, "Optimizer steps to let pass first (default 1)")
      ->check(CLI::Range(0, 1'000'000'000));
  dump->add_option("--steps", flags->steps, "Steps to record before it is ended (default 1)")
      ->check(CLI::Range(1, 1'000'000'000));
  dump->callback([&action, flags] { action = [flags] { return run_dump(*flags); }; });
  CLI::App* exec =
      app.add_subcommand("exec", "Run the unedited script after -- with the bank applied");
  exec->callback([&action, flags] { action = [flags] { return run_exec(*flags); }; });
  for (CLI::App* launcher : {dump, exec})
    launcher->add_flag("--compile", flags->compile, "Take Inductor's place in each torch.compile");
}

void add_slurm(CLI::App& app, Action& action, const char* program, const Words& sbatch_options) {
  auto flags = std::make_shared<SubmitFlags>();
  flags->tuning.program = program;
  flags->sbatch_options = sbatch_options;
  CLI::App* submit = app.add_subcommand(
      "submit", "Tune as a Slurm array, and merge; sbatch's options go after --");
  add_tuning(*submit, flags->tuning);
  for (const char* name : {"--shard", "--report", "--precompile_only"}) {
    submit->remove_option(submit->get_option(name));
  }
  submit->option_defaults()->group("Submitting");
  submit->add_option("--shards", flags->shards, "The tasks in the array")
      ->required()
      ->check(CLI::Range(1, 1'000'000));
  submit->add_option("--job_path", flags->job_path, "A new folder that the nodes can reach");
  submit->add_flag("--dry_run", flags->dry_run, "Write the batch scripts, and submit nothing");
  submit->callback([&action, flags, submit] {
    for (const CLI::Option* option : submit->parse_order()) {
      if (option->get_group() == "Submitting") continue;
      const std::vector<std::string>& values = option->results();
      const std::pair typed{option->get_name(), option->get_name() == "--size"
                                                    ? fmt::to_string(fmt::join(values, ","))
                                                    : values.back()};
      if (std::ranges::count(flags->typed, typed) == 0) flags->typed.push_back(typed);
    }
    action = [flags] { return run_submit(*flags); };
  });
  CLI::App* collect = app.add_subcommand("collect", "Merge a submitted job's shards into the bank");
  collect->add_option("folder", flags->job_path, "The one that aoe submit made")->required();
  collect->callback(
      [&action, flags] { action = [flags] { return run_collect(flags->job_path); }; });
}

void add_reproduce(CLI::App& app, Action& action) {
  auto folder = std::make_shared<std::string>();
  CLI::App* command =
      app.add_subcommand("reproduce", "Run a candidate that failed in tuning again");
  command->add_option("folder", *folder, "From the warning; without it, they are listed");
  auto device = std::make_shared<TuneFlags::Flag>();
  text_flags (*command)("--device", *device, "N", "Default: ASCEND_DEVICE_ID, or 0");
  command->callback([&action, folder, device] {
    action = [folder, device] { return run_reproduce(*folder, *device); };
  });
}

void add_examples(CLI::App& command, const std::string& typed) {
  command.footer(examples_of(typed));
  for (CLI::App* inner : command.get_subcommands({})) {
    add_examples(*inner, typed + ' ' + inner->get_name());
  }
}

/// Removes and returns the arguments after `--`, for the commands that pass them on unparsed.
Words take_passed_on(int& argc, char** argv) {
  const Words passing_on{"dump", "exec", "submit"};
  if (argc < 2 || std::ranges::count(passing_on, argv[1]) == 0) return {};
  char** const end = argv + argc;
  char** const mark = std::find(argv, end, std::string_view("--"));
  argc = static_cast<int>(mark - argv);
  return {std::min(mark + 1, end), end};
}

/// The flags and commands of the innermost command that was named.
std::vector<std::string> known_words(const CLI::App& app) {
  if (const auto named = app.get_subcommands(); !named.empty()) return known_words(*named.front());
  std::vector<std::string> words;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) words.push_back("--" + name);
  }
  for (const CLI::App* command : app.get_subcommands({})) words.push_back(command->get_name());
  return words;
}

/// In reverse order, as CLI11 wants them. `--flag=` becomes the flag and an empty value, because
/// CLI11 would take the next argument as its value.
std::vector<std::string> arguments_of(int argc, char** argv) {
  std::vector<std::string> arguments;
  for (int i = argc - 1; i > 0; --i) {
    std::string argument = argv[i];
    if (argument.starts_with("--") && argument.find('=') == argument.size() - 1) {
      argument.pop_back();
      arguments.emplace_back();
    }
    arguments.push_back(argument);
  }
  return arguments;
}

[[noreturn]] void refuse_arguments(const CLI::App& app, const CLI::ParseError& error) {
  const std::vector<std::string> unknown = app.remaining(true);
  throw std::invalid_argument(unknown.empty()
                                  ? fmt::format("{}. See {} --help.", error.what(), app.get_name())
                                  : explain_unknown(unknown.front(), known_words(app),
                                                    app.get_subcommands().empty(), app.get_name()));
}

void for_each_option(CLI::App& app, const std::function<void(CLI::Option&)>& visit) {
  for (CLI::Option* option : app.get_options()) visit(*option);
  for (CLI::App* command : app.get_subcommands({})) for_each_option(*command, visit);
}

/// Parses, and refuses a flag that takes one value and was given two different ones.
void parse_arguments(CLI::App& app, int argc, char** argv) {
  for_each_option(app, [](CLI::Option& option) {
    if (option.nonpositional() && option.get_items_expected_max() == 1) option.take_last();
  });
  app.parse(arguments_of(argc, argv));
  for_each_option(app, [](const CLI::Option& option) {
    if (option.get_multi_option_policy() != CLI::MultiOptionPolicy::TakeLast) return;
    const std::vector<std::string>& values = option.results();
    const auto first = std::ranges::adjacent_find(values, std::not_equal_to{});
    if (first == values.end()) return;
    throw std::invalid_argument(fmt::format(R"({} is given twice, as "{}" and "{}". Give it once.)",
                                            option.get_name(), first[0], first[1]));
  });
}

/// For --help and --version.
int print_help_or_version(const CLI::App& app, const CLI::Success& request) {
  std::ostringstream answer;
  const int status = app.exit(request, answer);
  print(answer.str());
  return status;
}

int parse_for_aoe(int argc, char** argv) {
  TuneFlags flags{.program = argv[0]};
  Action action = [&flags] { return run_tune(flags); };
  CLI::App app("Tunes a model's operators for this machine.", "aoe");
  app.set_version_flag("--version", "aoe " AOE_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(36);
  add_tuning(app, flags);
  add_models(app, flags);
  add_sessions(app, action);
  add_best(app, action);
  add_info(app, action);
  add_bank(app, action);
  const Words passed_on = take_passed_on(argc, argv);
  add_launchers(app, action, argv[0], passed_on);
  add_slurm(app, action, argv[0], passed_on);
  add_reproduce(app, action);
  add_replay(app, action);
  add_examples(app, "aoe");

  try {
    parse_arguments(app, argc, argv);
  } catch (const CLI::Success& done) {
    return print_help_or_version(app, done);
  } catch (const CLI::ParseError& error) {
    const std::vector<std::string> unknown = app.remaining(true);
    if (!unknown.empty() && !unknown.front().starts_with('-') &&
        (app.got_subcommand("dump") || app.got_subcommand("exec"))) {
      throw std::invalid_argument(
          fmt::format("put -- before the command to run, as in: -- {} ...", unknown.front()));
    }
    refuse_arguments(app, error);
  }
  if (!app.get_subcommands().empty() && !app.parse_order().empty()) {
    throw std::invalid_argument(fmt::format(
        "{} is a flag for tuning, and does not go before aoe {}.",
        app.parse_order().front()->get_name(), app.get_subcommands().front()->get_name()));
  }
  return action();
}

int parse_for_atc(int argc, char** argv) {
  AtcFlags flags{.shared = {.program = argv[0]}};
  CLI::App app("Converts a model to an .om file, with the bank's tilings.", "atc");
  app.set_version_flag("--version", "atc " AOE_VERSION);
  app.get_formatter()->column_width(36);
  add_conversion(app, flags);
  add_examples(app, "atc");
  try {
    parse_arguments(app, argc, argv);
  } catch (const CLI::Success& done) {
    return print_help_or_version(app, done);
  } catch (const CLI::ParseError& error) {
    refuse_arguments(app, error);
  }
  return run_atc(flags);
}

/// Each of the two programs also serves as its own measuring worker.
int exit_status_of(const char* program, int (*parse)(int, char**), int argc, char** argv) {
  const auto failure = [&](const char* message, int status) {
    print_error(fmt::format("{}: {}\n", program, message));
    return status;
  };
  try {
    if (argc == 2 && std::string_view(argv[1]) == tuner::kWorkerArgument) {
      tuner::serve_measurements(std::cin, std::cout);
      return 0;
    }
    if (argc == 2 && std::string_view(argv[1]) == tuner::kKernelWorkerArgument) {
      tuner::serve_kernels();
      return 0;
    }
    prepare_output();
    target::job_cores().apply();
    support::remove_abandoned_folders(toolchain::scratch_parent());
    const int status = parse(argc, argv);
    if (status != support::kInterruptedStatus) check_printed();
    return status;
  } catch (const support::Interrupted& error) {
    return failure(error.what(), support::kInterruptedStatus);
  } catch (const std::invalid_argument& error) {
    return failure(error.what(), kBadUsage);
  } catch (const std::bad_alloc&) {
    return failure("out of memory.", kFailed);
  } catch (const std::exception& error) {
    return failure(error.what(), kFailed);
  }
}

}  // namespace

int aoe_main(int argc, char** argv) { return exit_status_of("aoe", parse_for_aoe, argc, argv); }
int atc_main(int argc, char** argv) { return exit_status_of("atc", parse_for_atc, argc, argv); }

}  // namespace aoe::cli
