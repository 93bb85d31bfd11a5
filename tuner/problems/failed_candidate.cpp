#include "tuner/problems/failed_candidate.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <system_error>

#include "compiler/toolchain/compiler.h"
#include "compiler/toolchain/kernel_cache.h"
#include "compiler/toolchain/scratch_folder.h"
#include "graph/analysis/cost.h"
#include "graph/key.h"
#include "graph/serialize.h"
#include "support/digest.h"
#include "support/text_file.h"

namespace aoe::tuner {
namespace {

namespace fs = std::filesystem;

constexpr int kCandidateVersion = 1;
constexpr std::size_t kFolderNameLength = 12;

std::string candidate_json(const FailedCandidate& failed) {
  using Ordered = nlohmann::ordered_json;
  const Ordered fields{{"version", kCandidateVersion},
                       {"description", graph::describe(failed.subgraph)},
                       {"tiling", failed.tiling},
                       {"failure", failed.failure},
                       {"soc_version", failed.soc_version},
                       {"device_target", target::target_name(failed.api)},
                       {"tolerance", failed.tolerance},
                       {"compiler", failed.compiler},
                       {"threads", failed.threading.threads},
                       {"openmp", failed.threading.pool == runtime::Pool::OpenMp},
                       {"subgraph", Ordered::parse(graph::to_json(failed.subgraph))}};
  return fields.dump(2, ' ', false, Ordered::error_handler_t::replace) + '\n';
}

}  // namespace

fs::path failed_candidates_folder(const support::Environment& environment) {
  return environment.cache_home.empty() ? "" : environment.cache_home / "aoe" / "failed";
}

std::vector<fs::path> list_failed_candidates(const fs::path& root) {
  std::multimap<fs::file_time_type, fs::path, std::greater<>> by_age;
  std::error_code error;
  for (fs::directory_iterator it(root, error), end; it != end; it.increment(error)) {
    if (it->path().filename().string().size() != kFolderNameLength) continue;
    by_age.emplace(it->last_write_time(error), it->path());
  }
  std::vector<fs::path> folders;
  for (const auto& [written, folder] : by_age) folders.push_back(folder);
  return folders;
}

fs::path save_failed_files(const fs::path& root, std::string_view identity,
                           const std::map<std::string, std::string>& files) {
  if (root.empty()) return {};
  std::error_code error;
  // Files in the cache are executed, so only its owner may write to it.
  if (fs::create_directories(root.parent_path(), error)) {
    fs::permissions(root.parent_path(), fs::perms::owner_all, error);
  }
  fs::path folder = root / support::digest(identity).substr(0, kFolderNameLength);
  fs::create_directories(folder, error);
  for (const auto& [name, text] : files) {
    if (std::ofstream(folder / name) << text << std::flush) continue;
    fs::remove_all(folder, error);
    return {};
  }
  fs::last_write_time(folder, fs::file_time_type::clock::now(), error);
  const std::vector<fs::path> kept = list_failed_candidates(root);
  for (std::size_t i = kMostFailedCandidates; i < kept.size(); ++i) fs::remove_all(kept[i], error);
  return folder;
}

fs::path save_failed_candidate(const fs::path& root, const FailedCandidate& failed) {
  return save_failed_files(root, failed.source,
                           {{"kernel.c", failed.source},
                            {"compiler.txt", failed.compiler_log},
                            {"candidate.json", candidate_json(failed)}});
}

FailedCandidate read_failed_candidate(const fs::path& folder) {
  const fs::path file = folder / "candidate.json";
  try {
    const auto fields = support::read_json_file(file);
    if (fields.at("version") != kCandidateVersion) {
      throw std::invalid_argument(file.string() + " is from a newer release of AOE.");
    }
    const bool openmp = fields.at("openmp").get<bool>();
    return {.subgraph = graph::from_json(fields.at("subgraph").dump()),
            .tiling = fields.at("tiling").get<std::string>(),
            .source = support::read_text_file(folder / "kernel.c"),
            .soc_version = fields.at("soc_version").get<std::string>(),
            .threading = {openmp ? runtime::Pool::OpenMp : runtime::Pool::Tbb,
                          std::clamp(fields.at("threads").get<int>(), 1, 4096)},
            .compiler = fields.at("compiler").get<std::string>(),
            .failure = fields.at("failure").get<std::string>(),
            .api = target::api_named(fields.value("device_target", "")),
            .tolerance = fields.value("tolerance", 0.0)};
  } catch (const nlohmann::json::exception& error) {
    throw std::invalid_argument(fmt::format("{} is damaged: {}", file.string(), error.what()));
  }
}

Measurement reproduce(const FailedCandidate& failed, const target::Chip& chip,
                      const toolchain::Command& worker, const support::Environment& environment) {
  const toolchain::ScratchFolder scratch;
  const toolchain::Compiler compiler(environment, chip);
  const toolchain::Build build = compiler.build({&failed.source, 1}, scratch.path()).front();
  if (build.library.empty())
    return {.failure = search::Failure::CompileError, .error = build.error};
  Runner runner(worker, {failed.threading, graph::buffer_bytes(failed.subgraph), 0, chip.gpu},
                std::nullopt);
  runner.select(failed.subgraph, Problem::Purpose::Trials, {});
  return runner.trial(build.library, 0, {}, failed.tolerance);
}

}  // namespace aoe::tuner
