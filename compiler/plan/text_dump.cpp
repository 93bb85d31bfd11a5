#include "compiler/plan/text_dump.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <fstream>
#include <stdexcept>
#include <string>
#include <system_error>

#include "graph/key.h"
#include "graph/serialize.h"

namespace aoe::plan {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void throw_write_error(const fs::path& path, const std::error_code& error) {
  if (error.value() == ENOSPC || error.value() == EDQUOT || error.value() == EFBIG) {
    throw std::runtime_error(
        fmt::format("--dump_as_text cannot write {}: {}.", path.string(), error.message()));
  }
  throw std::invalid_argument(
      fmt::format("--dump_as_text cannot write {}: {}. Run it from a folder that can be written.",
                  path.string(), error.message()));
}

void write_text(const fs::path& file, const std::string& text) {
  if (!(std::ofstream(file) << text << std::flush)) {
    throw_write_error(file, {errno, std::generic_category()});
  }
}

std::string safe_file_name(std::string_view name) {
  constexpr std::size_t kMaxLength = 60;
  std::string safe(name.substr(0, kMaxLength));
  std::ranges::replace_if(safe, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return safe;
}

void clear_text_dump(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw_write_error(folder, error);
  for (const fs::path& file : fs::directory_iterator(folder, error)) {
    const std::string name = file.filename().string();
    const bool pass =
        name.find_first_not_of("0123456789") == 2 && name.ends_with(".txt") && name[2] == '-';
    if (pass || (name.starts_with("kernel-") && name.ends_with(".c"))) fs::remove(file, error);
  }
}

void write_kernels(const fs::path& folder, const Plan& plan) {
  std::string list;
  for (std::size_t i = 0; i < plan.entries.size(); ++i) {
    const PlannedKernel& entry = plan.entries[i];
    const std::string name =
        fmt::format("kernel-{:03}-{}.c", i, safe_file_name(graph::op_name(entry.subgraph)));
    write_text(folder / name, entry.source.text());
    list +=
        fmt::format("# {}: {}, {} tiling\n# {}\n{}\n", name,
                    entry.calls == 0 ? "prepares constants" : fmt::format("{} a run", entry.calls),
                    name_of(entry.selection.origin), entry.key, graph::to_text(entry.subgraph));
  }
  write_text(folder / "kernels.txt", list);
}

}  // namespace

Plan make_plan_with_text(const fs::path& folder, const graph::Graph& graph,
                         graph::OptimizeOptions options, const bank::Snapshot& snapshot,
                         const compiler::Target& target) {
  clear_text_dump(folder);
  int passes = 0;
  options.trace = [&](std::string_view pass, const graph::Graph& state) {
    write_text(folder / fmt::format("{:02}-{}.txt", passes++, safe_file_name(pass)),
               graph::to_text(state));
  };
  Plan plan = make_plan(graph, options, snapshot, target);
  write_kernels(folder, plan);
  return plan;
}

void write_plan_text(const fs::path& folder, const graph::Graph& optimized, const Plan& plan) {
  clear_text_dump(folder);
  write_text(folder / "00-optimised.txt", graph::to_text(optimized));
  write_kernels(folder, plan);
}

}  // namespace aoe::plan
