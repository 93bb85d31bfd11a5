#include "tuner/user/failed_tiling.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <stdexcept>

#include "support/text_file.h"
#include "tuner/problems/failed_candidate.h"

namespace aoe::tuner {
namespace {

constexpr const char* kTilingFile = "tiling.json";

}  // namespace

std::filesystem::path save_failed_tiling(const std::filesystem::path& root,
                                         const FailedTiling& failed, const std::string& source,
                                         const std::string& output) {
  nlohmann::ordered_json fields{{"problem", failed.problem.string()},
                                {"sizes", failed.sizes},
                                {"description", failed.description},
                                {"digest", failed.digest},
                                {"tiling", failed.tiling},
                                {"failure", failed.failure}};
  if (failed.threads) fields["threads"] = *failed.threads;
  return save_failed_files(
      root, failed.problem.string() + failed.description + failed.tiling,
      {{kTilingFile, fields.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n'},
       {"source.txt", source},
       {"output.txt", output.empty() ? failed.failure : output}});
}

std::optional<FailedTiling> read_failed_tiling(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / kTilingFile;
  std::error_code ignored;
  if (!exists(file, ignored)) return std::nullopt;
  try {
    const nlohmann::json fields = support::read_json_file(file);
    const auto text = [&](const char* name) { return fields.at(name).get<std::string>(); };
    FailedTiling failed{.problem = text("problem"),
                        .sizes = fields.at("sizes").get<t1::Sizes>(),
                        .description = text("description"),
                        .digest = text("digest"),
                        .tiling = text("tiling"),
                        .failure = text("failure")};
    if (fields.contains("threads")) failed.threads = fields.at("threads").get<int>();
    return failed;
  } catch (const nlohmann::json::exception& error) {
    throw std::invalid_argument(fmt::format("{} is damaged: {}", file.string(), error.what()));
  }
}

}  // namespace aoe::tuner
