#include "tools/cli/unknown_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <numeric>
#include <string_view>
#include <utility>

#include "tools/cli/examples.h"

namespace aoe::cli {
namespace {

struct AscendFlags {
  std::string_view names;  ///< Each name has a space before and after it.
  std::string_view advice;
};

constexpr auto kAscendOnly = std::to_array<AscendFlags>({
    {" --soc_version --aicore_num --core_type --virtual_type --host_env_os --host_env_cpu ",
     "AOE tunes for the chip or --device_target that it runs on, which aoe info shows; --threads "
     "sets the cores"},
    {" --ip --port ", "Run aoe on the machine that the model will run on"},
    {" --precision_mode_v2 --op_precision_mode --modify_mixlist "
     "--customize_dtypes --op_select_implmode --optypelist_for_implmode --input_fp16_nodes "
     "--output_type --compression_optimize_conf --enable_compress_weight --sparsity ",
     "Use --precision_mode and --keep_dtype; AOE_WINOGRAD=False gives the closest results"},
    {" --insert_op_conf --input_format --is_input_adjust_hw_layout --is_output_adjust_hw_layout "
     "--enable_small_channel --out_nodes --weight ",
     "Layouts, outputs and preprocessing are the model's own: change them before it is exported"},
    {" --fusion_switch_file --buffer_optimize --enable_scope_fusion_passes --enable_single_stream "
     "--disable_reuse_memory ",
     "Use --graph_kernel_flags=--opt_level=N, from 0 to 3, to choose how much is fused"},
    {" --input_shape_range --shape_generalized_build_mode --jit_compile ",
     "Sizes that the model leaves open stay open, and --input_shape takes ranges such as 1~512"},
    {" --check_report ", "Unsupported operators are all listed when the model is read"},
    {" --display_model_info --dump_mode ", "Use atc --mode 1 --om m.om"},
    {" --external_weight ", "The .om file holds its weights, at any size"},
    {" --deterministic ", "A converted model always gives the same bits for the same inputs"},
    {" --op_name_map --enable_graph_parallel --graph_parallel_option_path --ac_parallel_enable "
     "--cluster_config --distributed_cluster_build --status_check --quant_dumpable "
     "--compress_weight_conf --atomic_clean_policy --tiling_schedule_optimize ",
     "Leave it out"},
    {" --reload ", "An interrupted search is resumed by itself, and REPEAT_TUNE=True continues it"},
    {" --op_bank_path --mdl_bank_path ", "Set TUNE_BANK_PATH to choose the bank"},
    {" --op_debug_level --op_debug_config --debug_dir ",
     "Use --log debug, or --graph_kernel_flags=--dump_as_text"},
    {" --op_compiler_cache_dir --op_compiler_cache_mode ",
     "Set XDG_CACHE_HOME to move the kernel cache"},
    {" --tune_optimization_level --Fdeeper_opat --Fnonhomo_split --Fop_format ",
     "Use --time_budget or --max_trials to say how far the search goes"},
});

/// Words that belong to another command, or that other tools have.
struct Misplaced {
  std::string_view command;
  std::string_view names;  ///< Each name has a space before and after it.
  std::string_view advice;
};

constexpr auto kMisplaced = std::to_array<Misplaced>({
    {"aoe", " tune ", "Tuning needs no subcommand: give aoe --model, --dump_path or --problem"},
    {"aoe", " convert ", "Use atc --model m.onnx --output m to convert"},
    {"aoe", " -- --compile --skip --steps ",
     "It goes with aoe dump or aoe exec, which run a script. See aoe dump --help"},
    {"atc", " --job_type --seed --tune_ops_file --max_device_memory --shard ",
     "It is a flag of aoe, which also converts if you give it --output"},
    {"aoe submit", " --model --singleop ",
     "aoe submit takes a dump or a problem. To split a model's tuning, use aoe --shard I/N"},
});

bool has_name(std::string_view names, const std::string& name) {
  return names.find(' ' + name + ' ') != std::string_view::npos;
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t changed = diagonal + static_cast<std::size_t>(letter != b[j - 1]);
      diagonal = std::exchange(row[j], std::min({changed, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string explain_unknown(const std::string& argument, const std::vector<std::string>& known,
                            const std::string& command) {
  const bool flag = argument.starts_with('-');
  const std::string name = flag ? argument.substr(0, argument.find('=')) : argument;
  const auto lists = [&](const AscendFlags& flags) {
    return (command == "aoe" || command == "atc") && has_name(flags.names, name);
  };
  if (const auto* found = std::ranges::find_if(kAscendOnly, lists); found != kAscendOnly.end()) {
    return fmt::format("{} is an Ascend flag that has no meaning here. {}.", name, found->advice);
  }

  const std::string unknown = fmt::format("unknown {} {}.", flag ? "flag" : "argument", name);
  for (const Misplaced& row : kMisplaced) {
    if (row.command == command && has_name(row.names, name))
      return fmt::format("{} {}.", unknown, row.advice);
  }
  if (std::error_code ignored; !flag && std::filesystem::exists(name, ignored)) {
    return fmt::format("{} A path needs its flag before it. {}", unknown, examples_of(command));
  }
  const auto distance = [&](const std::string& other) {
    return name.size() > 4 && other.starts_with(name) ? 1 : edit_distance(name, other);
  };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  if (nearest != known.end() && distance(*nearest) <= std::max<std::size_t>(2, name.size() / 4)) {
    return fmt::format("{} Did you mean {}?", unknown, *nearest);
  }
  if (flag && command == "aoe submit") return unknown + " Options for sbatch go after --.";
  return fmt::format("{} See {} --help.", unknown, command);
}

}  // namespace aoe::cli
