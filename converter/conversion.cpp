#include "converter/conversion.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <utility>

#include "compiler/plan/package.h"
#include "compiler/plan/text_dump.h"
#include "compiler/toolchain/scratch_folder.h"
#include "converter/device_check.h"
#include "graph/analysis/arithmetic.h"
#include "graph/key.h"
#include "runtime/om/file.h"
#include "support/signals.h"
#include "support/watchdog.h"

namespace aoe::converter {
namespace {

namespace om = runtime::om;
using support::throw_if_interrupted;
using support::Watchdog;

class Converter {
 public:
  Converter(const Conversion& conversion, const support::Environment& environment,
            const tuner::Observer& observer)
      : conversion_(conversion),
        observer_(observer),
        snapshot_(conversion.bank),
        compiler_(environment, conversion.target.chip),
        cache_(environment, conversion.target.chip),
        device_check_(conversion.target, compiler_, cache_, conversion.worker, observer) {
    for (const std::string& warning : snapshot_.warnings()) {
      observer.log(tuner::Level::Warning, warning);
    }
  }

  om::Contents contents_of(const Network& network) {
    const compiler::Target& target = conversion_.target;
    om::Contents contents{.producer = "aoe " AOE_VERSION,
                          .model = network.name,
                          .soc_version = target.chip.soc_version,
                          .isa = target.chip.isa(),
                          .api = target.chip.api(),
                          .threads = target.threads,
                          .opt_level = conversion_.graph_flags.opt_level,
                          .precision = network.precision,
                          .metadata = network.metadata};
    const bool several = network.specialisations.size() > 1;
    for (const graph::Model& model : network.specialisations) {
      const std::string suffix = several ? fmt::format("-{}", contents.specialisations.size()) : "";
      plan::Plan plan = plan_for(model, network.name + suffix);
      runtime::Program program = compiled(plan);
      if (target.chip.gpu && target.chip.gpu->devices > 0) check_on_device(model, plan, program);
      const bool packed = !several && !network.output.empty() && !contents.api;
      const Watchdog watchdog;
      plan::add_specialisation(contents, model, plan, std::move(program),
                               packed ? plan::Weights::Packed : plan::Weights::Raw);
    }
    for (const regions::SplitModel& model : network.split)
      add_split_model(contents, model, network.name);
    return contents;
  }

  /// Of a subgraph that has been compiled.
  [[nodiscard]] const std::string& dtype_of(const std::string& key) const {
    return dtypes_.at(key);
  }

 private:
  plan::Plan plan_for(const graph::Model& model, const std::string& name) {
    throw_if_interrupted();
    const Watchdog watchdog;
    const graph::OptimizeOptions options{.level = conversion_.graph_flags.opt_level,
                                         .weights = model.weights};
    if (!conversion_.graph_flags.dump_as_text) {
      return plan::make_plan(model.graph, options, snapshot_, conversion_.target);
    }
    const std::filesystem::path folder = std::filesystem::path(plan::kTextDumpFolder) / name;
    observer_.log(tuner::Level::Info, "writing the graphs and sources to " + folder.string());
    return plan::make_plan_with_text(folder, model.graph, options, snapshot_, conversion_.target);
  }

  void add_split_model(om::Contents& contents, const regions::SplitModel& model,
                       const std::string& name) {
    om::Specialisation specialisation{model.inputs, model.outputs};
    om::Interpreted program = model.program;
    std::vector<plan::PlannedKernel> known;
    for (const plan::OpenRegion& open : model.regions) {
      throw_if_interrupted();
      const plan::Plan plan = plan::make_plan(open.optimized, {.level = open.opt_level}, snapshot_,
                                              conversion_.target, known, until_signal_);
      if (conversion_.graph_flags.dump_as_text) {
        const auto folder = std::filesystem::path(plan::kTextDumpFolder) / name /
                            fmt::format("region-{}", program.regions.size());
        plan::write_plan_text(folder, open.optimized.graph, plan);
      }
      runtime::Program loaded = compiled(plan);
      const Watchdog watchdog;
      program.regions.push_back(
          plan::package_region(contents, specialisation, open, plan, std::move(loaded)));
      // A kernel that only prepared constants has not been looked up in the bank.
      std::ranges::copy_if(plan.entries, std::back_inserter(known),
                           [](const auto& one) { return one.calls > 0; });
    }
    specialisation.interpreted = std::make_shared<const om::Interpreted>(std::move(program));
    contents.specialisations.push_back(std::move(specialisation));
  }

  runtime::Program compiled(const plan::Plan& plan) {
    for (const std::string& warning : plan.warnings) {
      if (warned_.insert(warning).second) observer_.log(tuner::Level::Warning, warning);
    }
    for (const plan::PlannedKernel& entry : plan.entries) {
      const bool forced =
          conversion_.cache_mode == CacheMode::Force && recompiled_.insert(entry.key).second;
      // The same model and bank give the same file, whatever the tuner has left in the cache.
      if (forced || (cache_.has_only_linked(entry.source.body) && has_compiler()))
        cache_.forget(entry.source.body);
      dtypes_[entry.key] = graph::arithmetic_dtype(entry.subgraph);
      if (entry.calls == 0) continue;
      const std::string& miss = entry.selection.miss;
      observer_.log(tuner::Level::Debug, fmt::format("{}: {}{}{}", graph::describe(entry.subgraph),
                                                     name_of(entry.selection.origin),
                                                     miss.empty() ? "" : ", as ", miss));
    }
    return plan::load(plan, conversion_.target, cache_, compiler_, until_signal_);
  }

  [[nodiscard]] bool has_compiler() const {
    try {
      compiler_.check();
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  /// Gives each kernel that is wrong on the device another tiling.
  void check_on_device(const graph::Model& model, plan::Plan& plan, runtime::Program& program) {
    if (!device_check_.replace_wrong_kernels(plan.entries, program.images, until_signal_)) return;
    // Another tiling may pack its weights differently.
    plan = plan::make_plan(model.graph, {.level = conversion_.graph_flags.opt_level}, snapshot_,
                           conversion_.target, plan.entries, until_signal_);
    std::vector<std::string> images = std::move(program.images);
    program = plan.program;
    program.images = std::move(images);
  }

  const Conversion& conversion_;
  const tuner::Observer& observer_;
  bank::Snapshot snapshot_;
  toolchain::Compiler compiler_;
  toolchain::KernelCache cache_;
  DeviceCheck device_check_;
  std::set<std::string> warned_;
  support::Deadline until_signal_{.cancelled = &support::interruption().stop};
  std::set<std::string> recompiled_;
  std::map<std::string, std::string> dtypes_;
};

std::vector<ConvertedSubgraph> distinct_subgraphs(const std::vector<om::Contents>& files,
                                                  const Converter& converter) {
  std::vector<ConvertedSubgraph> all;
  std::map<std::string_view, std::size_t> positions;
  for (const om::Contents& contents : files) {
    for (const om::Specialisation& one : contents.specialisations) {
      for (const om::SubgraphNote& note : one.subgraphs) {
        const auto [entry, added] = positions.try_emplace(note.key, all.size());
        if (added) {
          all.push_back({note, converter.dtype_of(note.key)});
        } else {
          all[entry->second].calls += note.calls;
        }
      }
    }
  }
  return all;
}

void write_om(const std::filesystem::path& output, const om::Contents& contents) {
  throw_if_interrupted();
  support::AtomicFile file(output);
  {
    const Watchdog watchdog([&] {
      file.discard();
      throw_if_interrupted();
      return support::kInterruptedStatus;
    });
    om::write(file, contents);
  }
  throw_if_interrupted();
  file.commit();
}

om::Contents checked_contents(Converter& converter, Network network, const FileCheck& check) {
  for (;;) {
    om::Contents contents = converter.contents_of(network);
    const toolchain::ScratchFolder scratch;
    const std::filesystem::path file = scratch.path() / "model.om";
    write_om(file, contents);
    if (check(file, network)) return contents;
  }
}

}  // namespace

std::vector<ConvertedSubgraph> convert(const std::vector<Network>& networks,
                                       const Conversion& conversion,
                                       support::Environment environment,
                                       const tuner::Observer& observer,
                                       const std::function<void(const std::string&)>& written,
                                       const FileCheck& check) {
  if (conversion.cache_mode == CacheMode::Disable) environment.cache_home.clear();
  Converter converter(conversion, environment, observer);
  std::vector<om::Contents> files;
  try {
    for (const Network& network : networks) {
      files.push_back(check ? checked_contents(converter, network, check)
                            : converter.contents_of(network));
    }
  } catch (const std::exception&) {
    throw_if_interrupted();
    throw;
  }
  for (std::size_t i = 0; i < networks.size(); ++i) {
    const std::filesystem::path& output = networks[i].output;
    if (output.empty()) continue;
    write_om(output, files[i]);
    const std::size_t kernels = files[i].kernels.size();
    const double megabytes = static_cast<double>(file_size(output)) / 1e6;
    written(fmt::format("Wrote {}: {:.{}f} MB, {} kernel{}, for {}.", output.string(), megabytes,
                        megabytes < 1 ? 2 : 1, kernels, kernels == 1 ? "" : "s",
                        files[i].soc_version));
  }
  return distinct_subgraphs(files, converter);
}

std::string count_sources(const std::vector<ConvertedSubgraph>& subgraphs) {
  const auto count = [&](std::string_view source) {
    return std::ranges::count(subgraphs, source, &om::SubgraphNote::source);
  };
  return fmt::format("{} subgraph{}: {} exact, {} variant, {} nearest, {} default.",
                     subgraphs.size(), subgraphs.size() == 1 ? "" : "s", count("exact"),
                     count("variant"), count("nearest"), count("default"));
}

std::string conversion_report(const Conversion& conversion,
                              const std::vector<ConvertedSubgraph>& subgraphs,
                              const tuner::PrecisionReport& precision, double seconds) {
  nlohmann::json rows = nlohmann::json::array();
  for (const ConvertedSubgraph& note : subgraphs) {
    rows.push_back({{"key", note.key},
                    {"op", note.op},
                    {"description", note.description},
                    {"dtype", note.dtype},
                    {"calls", note.calls},
                    {"source", note.source},
                    {"tiling", note.tiling}});
  }
  const nlohmann::json report{{"version", 1},
                              {"soc_version", conversion.target.chip.soc_version},
                              {"bank", conversion.bank.folder.filename().string()},
                              {"threads", conversion.target.threads},
                              {"opt_level", conversion.graph_flags.opt_level},
                              {"seconds", seconds},
                              {"precision", nlohmann::json::parse(to_json(precision))},
                              {"subgraphs", rows}};
  return report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

}  // namespace aoe::converter
