#include "python/bindings/eager/kernel_selector.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "compiler/plan/bank_location.h"
#include "frontend/aten/single_call/lower.h"
#include "graph/analysis/bucket.h"
#include "graph/key.h"
#include "python/bindings/eager/gpu_launcher.h"
#include "subgraph_dump/step_keys.h"
#include "support/text.h"

namespace aoe::python {
namespace {

/// The time that an override adds to a call that falls back to PyTorch, with cold caches.
constexpr double kOverrideCostUs = 5;

}  // namespace

KernelSelector::KernelSelector(bool force, target::Chip chip)
    : force_(force),
      chip_(std::move(chip)),
      environment_(support::read_environment()),
      compiler_(environment_, chip_),
      cache_(environment_, chip_) {
  snapshot_ = plan::read_bank(environment_, chip_, warnings_);
}

compiler::Target KernelSelector::target(int threads) const {
  return plan::target_for(chip_, threads, environment_);
}

std::vector<std::string> KernelSelector::operators() const {
  std::vector<std::string> names = aten::eager_operators();
  if (force_) return names;
  const auto gains =
      snapshot_.gain_us_per_call(plan::kFramework, plan::allowed_accuracy_classes(target(1)));
  std::erase_if(names, [&](const std::string& name) {
    const std::string op = aten::base_name(name);
    const auto gain = gains.find(op);
    if (gain != gains.end() && gain->second > kOverrideCostUs) return false;
    return std::ranges::count(dump::kUsuallyOverridden, op) == 0 ||
           snapshot_.verdict(dump::override_key(op), plan::kFramework, {""}).has_value();
  });
  return names;
}

toolchain::LoadedKernel KernelSelector::load(const plan::KernelRequest& wanted,
                                             const compiler::Target& target) {
  if (compiler_error_.empty()) {
    try {
      auto loaded = plan::load_kernels({&wanted, 1}, target, cache_, compiler_).front();
      if (!loaded.ok()) throw std::runtime_error(loaded.error);
      return loaded;
    } catch (const std::invalid_argument& error) {
      compiler_error_ = fmt::format(
          "{} Where there is a compiler, `aoe --precompile_only` fills the kernel cache.",
          error.what());
    }
  }
  // A broken compiler may take seconds to fail, so it is not tried again.
  auto cached = cache_.fetch(
      compiler::KernelGenerator(*wanted.subgraph, target).generate(wanted.selection.tiling).body);
  if (!cached.ok()) throw std::runtime_error(compiler_error_);
  return cached;
}

std::optional<KernelChoice> KernelSelector::choose_bucket(const graph::Subgraph& subgraph,
                                                          int threads) {
  const auto banked = [&](const graph::Subgraph& some) {
    const support::Key key = graph::make_key(some, threads);
    return !snapshot_.exact(key, plan::allowed_accuracy_classes(target(threads), key)).empty();
  };
  const std::optional<graph::Bucketed> bucketed = graph::bucket_of(subgraph);
  if (!bucketed || !banked(bucketed->subgraph) || banked(subgraph)) return std::nullopt;
  const auto [known, added] =
      buckets_.try_emplace(graph::make_key(bucketed->subgraph, threads).text());
  if (added) known->second = choose(bucketed->subgraph, threads);
  return known->second;
}

KernelChoice KernelSelector::choose(const graph::Subgraph& subgraph, int threads) {
  KernelChoice choice;
  try {
    const compiler::Target wanted = target(threads);
    choice.key = graph::make_key(subgraph, wanted.threads).text();
    if (auto why = compiler::unsupported(subgraph, wanted))
      return {{}, choice.key, std::move(*why)};
    if (auto shared = choose_bucket(subgraph, wanted.threads)) return std::move(*shared);
    const plan::Selection selection = force_ ? plan::select_tiling(snapshot_, {subgraph, wanted})
                                             : plan::select_winner(snapshot_, subgraph, wanted);
    if (!force_ && !selection.miss.empty()) return {{}, choice.key, selection.miss};
    toolchain::LoadedKernel loaded = load({&subgraph, selection}, wanted);
    choice.kernel = loaded.kernel ? AnyKernel{std::move(*loaded.kernel)}
                                  : AnyKernel{resident_kernel(chip_, loaded.image)};
    choice.note = plan::name_of(selection.origin);
  } catch (const std::exception& error) {
    choice.note = error.what();
    warn("an operator stays with PyTorch, and aoe.stats() lists any others: " + choice.note);
  }
  return choice;
}

void KernelSelector::warn(const std::string& message) {
  // Compare only the start, so that a broken compiler gives one warning for all its failures.
  if (warned_.insert(message.substr(0, 64)).second) warnings_.push_back(message);
}

std::vector<std::string> KernelSelector::take_warnings() {
  // A warning may hold a path that is not UTF-8, which Python would refuse to decode.
  for (std::string& warning : warnings_) warning = support::escape_controls(warning);
  return std::exchange(warnings_, {});
}

}  // namespace aoe::python
