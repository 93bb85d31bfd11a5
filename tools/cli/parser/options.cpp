#include "tools/cli/parser/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <vector>

namespace aoe::cli {

void TextFlags::operator()(const char* names, TuneFlags::Flag& flag, const char* value,
                           const char* help, const char* separator) const {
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
}

void in_group(CLI::App& app, const char* heading, const std::function<void()>& declare) {
  const std::string outer = app.option_defaults()->get_group();
  app.option_defaults()->group(heading);
  declare();
  app.option_defaults()->group(outer);
}

void add_device(CLI::App& app, DeviceFlags& flags, const char* default_target) {
  const TextFlags add{app};
  add("--device_target", flags.target, "CPU|GPU|OpenCL", default_target);
  add("--device", flags.number, "N", "The device's number (default: ASCEND_DEVICE_ID, or 0)");
}

void add_problem(CLI::App& app, ProblemFlags& flags) {
  const TextFlags add{app};
  add("--problem", flags.file, "FILE", "A kernel of your own and its space, in the T1 format");
  add("--size", flags.sizes, "NAME=N", "Replaces one of its Sizes; may be repeated", ",");
  add("--soc_version", flags.soc_version, "NAME", "The bank's name for the device that it runs on");
}

void add_tuning(CLI::App& app, TuneFlags& flags) {
  const TextFlags add{app};
  in_group(app, "For a dump", [&] {
    add("--dump_path,--model_path", flags.dump_path, "DIR", "The dump to tune, from aoe dump");
    add("--for", flags.consumer, "eager|graph|inference",
        "Tune single operators, fused subgraphs, or what atc needs");
    add("--python", flags.python, "PATH",
        "The Python that times PyTorch (default: the one beside aoe)");
  });
  in_group(app, "For a kernel of your own", [&] { add_problem(app, flags.problem); });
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
      "Skip subgraphs that need more, such as 8GB");
  add("--shard", flags.shard, "I/N", "Tune this share of the work, I from 0");
  add("--progress_bar", flags.progress_bar, "on|off", "Default: on");
  add("--log", flags.log, "LEVEL", "debug, info (default), warning, error or null");
  app.add_option("--report", flags.reports, "Write the report; may be repeated")
      ->type_name("FILE.json|html")
      ->allow_extra_args(false);
}

void add_models(CLI::App& app, TuneFlags& flags) {
  const TextFlags add{app};
  converter::ModelFlags& model = flags.model;
  add("--model", model.model, "FILE", "An ONNX model");
  add("--framework", model.framework, "5", "ONNX, the default");
  add("--input_shape", model.input_shape, "SHAPES", R"(Such as "image:-1,3,224,224;ids:1,1~512")",
      ";");
  add("--dynamic_batch_size", model.dynamic_batch_size, "SIZES",
      "Alternatives for a first size of -1: 1,4,8");
  add("--dynamic_image_size", model.dynamic_image_size, "SIZES",
      R"(For a height and width of -1: "224,224;480,640")");
  add("--dynamic_dims", model.dynamic_dims, "SIZES", R"(For every -1, in turn: "1,64;8,128")");
  add("--singleop", model.singleop, "FILE", "JSON that lists single operators");
  add("--output", model.output, "NAME", "Write NAME.om; with --singleop, into this folder");
  add("--samples", model.samples, "DIR", "Real inputs: an .npz file for each run");
  add("--precision_mode", model.precision_mode, "MODE",
      "must_keep_origin_dtype (default), allow_fp32_to_bf16 or allow_mix_precision");
  add("--max_error", model.max_error, "ERROR", "For allow_mix_precision, relative (default 0.01)");
  add("--keep_dtype", model.keep_dtype, "FILE",
      "Nodes that --precision_mode leaves alone, one a line");
  add("--graph_kernel_flags", flags.graph_kernel_flags, "FLAGS",
      R"(Such as "--opt_level=2 --dump_as_text")");
}

void add_conversion(CLI::App& app, AtcFlags& flags) {
  const TextFlags add{app};
  TuneFlags& shared = flags.shared;
  add_models(app, shared);
  add_device(app, shared.device);
  add("--soc_version", flags.soc_version, "NAME", "Default: this machine. Portable: x86-64-v3");
  add("--threads", shared.threads, "N", "To choose tilings for (default: the physical cores)");
  add("--op_bank_path", flags.op_bank_path, "DIR", "The bank, unless TUNE_BANK_PATH is set");
  add("--auto_tune_mode", shared.auto_tune_mode, "MODE",
      "NO_TUNE (default); RL,GA, GA, RL or random tunes first");
  add("--time_budget", shared.time_budget, "SECONDS",
      "For tuning and mixing precisions (default: at most 600)");
  add("--max_trials", shared.max_trials, "N", "That tuning's trials for each subgraph");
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

}  // namespace aoe::cli
