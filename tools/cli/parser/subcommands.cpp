#include "tools/cli/parser/subcommands.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "support/environment.h"
#include "tools/cli/best_command.h"
#include "tools/cli/info_command.h"
#include "tools/cli/launch_command.h"
#include "tools/cli/model_commands.h"
#include "tools/cli/parser/bank_subcommands.h"
#include "tools/cli/parser/options.h"
#include "tools/cli/replay_command.h"
#include "tools/cli/reproduce_command.h"
#include "tools/cli/submit_command.h"

namespace aoe::cli {
namespace {

void add_sessions(CLI::App& app, Action& action) {
  auto flags = std::make_shared<SessionFlags>();
  const auto command = [&](const char* name, const char* help, int (*work)(const SessionFlags&)) {
    const TextFlags add{*app.add_subcommand(name, help)->callback([&action, flags, work] {
      action = [flags, work] { return work(*flags); };
    })};
    add("--model", flags->model, "FILE.om", "The converted model");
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

void add_best(CLI::App& app, Action& action) {
  auto flags = std::make_shared<BestFlags>();
  CLI::App* best = app.add_subcommand("best", "Print the bank's tiling for a kernel of your own");
  add_problem(*best, flags->problem);
  best->get_option("--problem")->required();
  add_device(*best, flags->device, "Default: what its language needs, or CPU");
  const TextFlags add{*best};
  add("--threads", flags->threads, "N", "The count that it was tuned with");
  add("--header", flags->header, "FILE.h", "Write a #define for each knob there");
  best->add_flag("--json", flags->as_json, "Print one JSON object");
  best->callback([&action, flags] { action = [flags] { return run_best(*flags); }; });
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

void add_launchers(CLI::App& app, Action& action, const char* program,
                   const std::vector<std::string>& command) {
  auto flags = std::make_shared<LaunchFlags>(LaunchFlags{program, command});
  CLI::App* dump = app.add_subcommand("dump", "Dump a step of the unedited script after --");
  dump->add_option("--dump_path", flags->dump_path, "The folder for the dump")
      ->type_name("DIR")
      ->required();
  dump->add_option("--skip", flags->skip, "Optimizer steps to let pass first (default 1)")
      ->check(CLI::Range(0, 1'000'000'000))
      ->option_text("N");
  dump->add_option("--steps", flags->steps,
                   "Steps to record before the script is ended (default 1)")
      ->check(CLI::Range(1, 1'000'000'000))
      ->option_text("N");
  dump->callback([&action, flags] { action = [flags] { return run_dump(*flags); }; });
  CLI::App* exec =
      app.add_subcommand("exec", "Run the unedited script after -- with the bank applied");
  exec->callback([&action, flags] { action = [flags] { return run_exec(*flags); }; });
  for (CLI::App* launcher : {dump, exec})
    launcher->add_flag("--compile", flags->compile, "Take Inductor's place in each torch.compile");
}

void add_slurm(CLI::App& app, Action& action, const char* program,
               const std::vector<std::string>& sbatch_options) {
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
      ->check(CLI::Range(1, 1'000'000))
      ->option_text("N REQUIRED");
  submit->add_option("--job_path", flags->job_path, "A new folder that the nodes can reach")
      ->type_name("DIR");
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
  command->add_option("folder", *folder, "The one that a warning named. Without it, list them all");
  auto device = std::make_shared<TuneFlags::Flag>();
  TextFlags{*command}("--device", *device, "N", "Default: ASCEND_DEVICE_ID, or 0");
  command->callback([&action, folder, device] {
    action = [folder, device] { return run_reproduce(*folder, *device); };
  });
}

void add_replay(CLI::App& app, Action& action) {
  auto options = std::make_shared<ReplayOptions>();
  CLI::App* replay = app.add_subcommand("replay", "Run a search over a recorded space");
  replay
      ->add_option("file", options->file, "T4 results, or CSV with a column per knob, and time_ms")
      ->required();
  replay->add_option("--auto_tune_mode", options->mode, "GA (default), RL or random");
  replay->add_option("--max_trials", options->max_trials, "The number of trials (default 100)")
      ->check(CLI::Range(1, 1'000'000'000))
      ->option_text("N");
  replay->add_option("--seed", options->seed, "The search's seed (default 0)");
  replay->add_option("--learning", options->learning,
                     "What RL learns: all (default), policy, model or none");
  replay->add_flag("--json", options->as_json, "Print one JSON object");
  replay->callback([&action, options] { action = [options] { return run_replay(*options); }; });
}

}  // namespace

void add_subcommands(CLI::App& app, Action& action, const char* program,
                     const std::vector<std::string>& passed_on) {
  add_sessions(app, action);
  add_best(app, action);
  add_info(app, action);
  add_bank(app, action);
  add_launchers(app, action, program, passed_on);
  add_slurm(app, action, program, passed_on);
  add_reproduce(app, action);
  add_replay(app, action);
}

}  // namespace aoe::cli
