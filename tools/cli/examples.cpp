#include "tools/cli/examples.h"

#include <fmt/format.h>

#include <array>
#include <utility>

namespace aoe::cli {
namespace {

/// A command, and one line that shows it.
constexpr auto kExamples = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"aoe", "aoe --model m.onnx --time_budget 120 --output m"},
    {"aoe", "aoe dump --dump_path graphs -- python train.py"},
    {"aoe", "aoe --dump_path graphs --time_budget 120 --report report.html"},
    {"aoe", "aoe exec -- python train.py"},
    {"aoe", "aoe --problem blur.json --size N=8192 --report blur.t4.json"},
    {"aoe best", "aoe best --problem blur.json --size N=8192 --header tuned.h"},
    {"atc", "atc --model m.onnx --output m"},
    {"atc", "atc --model m.onnx --output m --input_shape x:-1,3,224,224 --dynamic_batch_size 1,8"},
    {"atc", "atc --mode 1 --om m.om --json m.json"},
    {"atc", "atc --model m.onnx --output m --input_shape \"ids:1~8,1~512\""},
    {"atc", "atc --model m.onnx --output m --precision_mode allow_mix_precision --samples inputs"},
    {"aoe info", "aoe info --json"},
    {"aoe dump", "aoe dump --dump_path graphs -- python train.py --batch 64"},
    {"aoe dump", "aoe dump --dump_path graphs -- torchrun --nproc-per-node 2 train.py"},
    {"aoe dump", "aoe dump --dump_path graphs --skip 0 -- python predict.py"},
    {"aoe exec", "aoe exec -- python train.py --batch 64"},
    {"aoe exec", "aoe exec --compile -- python train.py"},
    {"aoe submit", "aoe submit --dump_path graphs --shards 8 -- --partition=cpu --exclusive"},
    {"aoe collect", "aoe collect aoe_job_20260131120000_4242"},
    {"aoe reproduce", "aoe reproduce ~/.cache/aoe/failed/3fa94c0e51b7"},
    {"aoe replay", "aoe replay space.csv --auto_tune_mode RL --max_trials 100 --json"},
    {"aoe run", "aoe run --model m.om --input x.npy --loop 100"},
    {"aoe run", "aoe run --model m.om --profile trace.json"},
    {"aoe test", "aoe test --model m.om --golden m.onnx"},
    {"aoe bank", "aoe bank list --op conv"},
    {"aoe bank list", "aoe bank list --op conv --state cut_short"},
    {"aoe bank show", "aoe bank show 64x400x120"},
    {"aoe bank export", "aoe bank export bank.jsonl"},
    {"aoe bank import", "aoe bank import bank.jsonl"},
    {"aoe bank merge", "TUNE_BANK_PATH=/srv/aoe aoe bank merge ./my-bank"},
    {"aoe bank prune", "aoe bank prune"},
    {"aoe bank verify", "aoe bank verify --soc_version amd-zen3-avx2"},
    {"aoe bank init", "aoe bank init --shared /srv/aoe"},
});

}  // namespace

std::string examples_of(std::string_view command) {
  std::string lines;
  for (const auto& [shown, line] : kExamples) {
    if (shown == command) lines += fmt::format("\n  {}", line);
  }
  return lines.empty() ? "" : "Examples:" + lines;
}

}  // namespace aoe::cli
