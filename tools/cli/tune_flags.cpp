#include "tools/cli/tune_flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>
#include <stdexcept>

#include "converter/networks.h"
#include "converter/precision/request.h"
#include "search/strategy.h"
#include "support/signals.h"
#include "tools/cli/flag_values.h"
#include "tools/cli/problem_flags.h"
#include "tuner/measure/worker.h"

namespace aoe::cli {
namespace {

namespace fs = std::filesystem;

std::optional<std::int64_t> memory_bytes(const Flag& flag) {
  std::map<std::string, double> units{{"b", 1}};
  double factor = 1;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    factor *= 1024;
    for (const char* suffix : {"", "b", "ib"}) units[prefix + suffix] = factor;
  }
  const auto bytes = quantity("--max_device_memory", flag, "a size such as 8GB or 512MB", units);
  return bytes ? std::optional(std::llround(*bytes)) : std::nullopt;
}

fs::path input_of(const TuneFlags& flags, std::optional<aten::Mode> consumer) {
  const converter::ModelFlags& model = flags.model;
  check_problem_flags(flags);
  check_model_flags(model);
  if (flags.problem.file) return *flags.problem.file;
  if (!model.given() && flags.dump_path.value_or("").empty()) {
    throw std::invalid_argument(fmt::format(
        "--dump_path is {}. Give it the folder that aoe dump recorded a step in, or name an ONNX "
        "model with --model, or a kernel of your own with --problem. See aoe --help.",
        flags.dump_path ? "empty" : "required"));
  }
  if (!model.given() && flags.graph_kernel_flags) {
    throw std::invalid_argument(
        "--graph_kernel_flags goes only with --model or --singleop. A dump keeps the level that "
        "torch.compile had when it was recorded: set that with aoe.set_context.");
  }
  if (model.given() && flags.dump_path) {
    throw std::invalid_argument("give only one of --dump_path, --model and --singleop.");
  }
  if (model.given() && consumer == aten::Mode::Eager) {
    throw std::invalid_argument(
        "--for eager cuts a dump. For a model without fusion, use "
        "--graph_kernel_flags=--opt_level=0.");
  }
  return model.model.value_or(model.singleop.value_or(flags.dump_path.value_or("")));
}

void choose_strategy(const Flag& flag, tuner::LoopOptions& options) {
  const std::string mode = lower_without_spaces(flag.value_or("RL,GA"));
  options.tuning = mode != "no_tune";
  if (!options.tuning || mode == "rl,ga" || mode == "ga,rl") return;
  const std::vector<std::string_view> names = search::strategy_names();
  const auto named = std::ranges::find(names, mode, lower_without_spaces);
  if (named == names.end()) {
    reject("--auto_tune_mode", flag.value_or(""),
           fmt::format(R"("RL,GA", "GA,RL", {} or NO_TUNE)", fmt::join(names, ", ")));
  }
  options.strategy = *named;
}

std::optional<tuner::Shard> choose_shard(const TuneFlags& flags) {
  if (!flags.shard) return std::nullopt;
  tuner::Shard shard{-1, 0};
  char slash = 0;
  std::istringstream text(*flags.shard);
  text >> shard.index >> slash >> shard.count;
  if (!text || !text.eof() || slash != '/' || shard.index < 0 || shard.index >= shard.count) {
    reject("--shard", *flags.shard, "I/N with I from 0 to N-1, such as 0/4");
  }
  return shard;
}

}  // namespace

// A virtual environment's `aoe` is a link, and its Python lies beside the link, not the target.
fs::path find_python(const TuneFlags& flags, const support::Environment& environment) {
  if (flags.python) {
    if (flags.python->empty()) reject("--python", "", "the path of a Python");
    return toolchain::find_program(*flags.python, environment.search_path).value_or(*flags.python);
  }
  const auto called = toolchain::find_program(flags.program, environment.search_path);
  // A link to that link, as from ~/.local/bin, is followed one step at a time.
  for (fs::path program = called.value_or(""); !program.empty();) {
    for (const char* name : {"python", "python3"}) {
      if (auto python = toolchain::find_program(program.parent_path() / name, "")) return *python;
    }
    program = fs::is_symlink(program) ? program.parent_path() / fs::read_symlink(program) : "";
  }
  return {};
}

std::optional<tuner::Level> log_level_of(const Flag& flag) {
  using tuner::Level;
  return choice<std::optional<Level>>("--log", flag, "debug, info, warning, error or null",
                                      {{"debug", Level::Debug},
                                       {"info", Level::Info},
                                       {"warning", Level::Warning},
                                       {"error", std::nullopt},
                                       {"null", std::nullopt}})
      .value_or(Level::Info);
}

TuneRequest interpret(const TuneFlags& flags, const support::Environment& environment) {
  if (flags.job_type && flags.job_type != "1" && flags.job_type != "2")
    reject("--job_type", *flags.job_type, "1 or 2");
  TuneRequest request{.device = choose_device(flags.device, environment)};
  const bool surely_cpu = !request.device.api && (request.device.has_target || !flags.dump_path);
  if (surely_cpu && !flags.problem.file) request.options.chip = request.device.chip();
  // `--for inference` uses only a dump's recordings, so read it in eager mode, which is cheaper.
  const aten::Mode inference_cut = flags.model.given() ? aten::Mode::Graph : aten::Mode::Eager;
  request.consumer = choice<aten::Mode>(
      "--for", flags.consumer, "eager, graph or inference",
      {{"eager", aten::Mode::Eager}, {"graph", aten::Mode::Graph}, {"inference", inference_cut}});
  request.for_inference =
      flags.dump_path && lower_without_spaces(flags.consumer.value_or("")) == "inference";
  request.progress_bar = choice<bool>("--progress_bar", flags.progress_bar, "on or off",
                                      {{"on", true}, {"off", false}})
                             .value_or(true);
  request.log_level = log_level_of(flags.log);

  tuner::WorkloadOptions& options = request.options;
  choose_strategy(flags.auto_tune_mode, options);
  options.started_s = flags.started_s;
  options.time_budget_s =
      quantity("--time_budget", flags.time_budget, "a positive number of seconds",
               {{"", 1}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}});
  options.max_trials = integer<std::int64_t>("--max_trials", flags.max_trials, 1);
  options.seed = integer<std::uint64_t>("--seed", flags.seed, 0).value_or(0);
  options.threads = integer("--threads", flags.threads, 1);
  options.max_device_bytes = memory_bytes(flags.max_device_memory);
  if (flags.tune_ops_file) options.filter = tuner::read_op_filter(*flags.tune_ops_file);
  options.shard = choose_shard(flags);
  options.report_sources = std::ranges::any_of(
      flags.reports, [](const std::string& file) { return file.ends_with(".html"); });
  options.python = find_python(flags, environment);
  // Unlike the program's path, this still names the running build if the file is replaced mid-run.
  options.worker = {{"/proc/self/exe", tuner::kWorkerArgument}};

  options.interruption = &support::interruption();

  request.graph_flags = plan::graph_kernel_flags(flags.graph_kernel_flags.value_or(""),
                                                 "--graph_kernel_flags", environment);
  request.search_graphs =
      flags.job_type == "1" && options.tuning && !flags.precompile_only && !flags.problem.file;
  if (request.search_graphs && options.shard && options.shard->count > 1) {
    throw std::invalid_argument(
        "--job_type 1 changes the subgraphs that shards divide. Run it once without --shard, and "
        "then shard with --job_type 2.");
  }
  request.input = input_of(flags, request.consumer);
  if (flags.model.keep_dtype &&
      precision::parse_request(flags.model).mode == precision::Mode::KeepDtype) {
    request.warnings.emplace_back(
        "--keep_dtype changes nothing, as every node keeps its precision unless --precision_mode "
        "is allow_fp32_to_bf16 or allow_mix_precision.");
  }
  // A converted model runs on TBB, so its kernels are timed there.
  if (flags.model.given() || request.for_inference) options.pool = runtime::Pool::Tbb;
  options.include_inference = flags.dump_path && !flags.consumer;
  return request;
}

}  // namespace aoe::cli
