// Reads `KernelSpecification`, in both of its dialects: KTT gives the grid as `GlobalSize`, and
// Kernel Tuner as `ProblemSize` divided by `GridDivX` and its like.
#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "frontend/t1/readers.h"
#include "support/text_file.h"

namespace aoe::t1 {
namespace {

namespace fs = std::filesystem;

/// Puts the files that it includes with quotes into the key, as far as they lie beside it.
void add_included(const Field& field, const fs::path& file, const std::string& text,
                  ProblemFile& problem) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t open = line.find('"');
    std::string directive = line.substr(0, open);
    std::erase_if(directive, [](char c) { return c == ' ' || c == '\t'; });
    if (directive != "#include" || open == std::string::npos) continue;
    const std::string name = line.substr(open + 1, line.find('"', open + 1) - open - 1);
    std::error_code missing;
    const fs::path included = fs::canonical(file.parent_path() / name, missing);
    if (missing || std::ranges::count(problem.sources, included) > 0) continue;
    add_included(field, included, add_source(field, included, problem), problem);
  }
}

void read_source(const Field& field, Kernel& kernel, ProblemFile& problem) {
  const fs::path folder = problem.path.parent_path();
  kernel.file = folder / field.text();
  std::error_code ignored;
  // Kernel Tuner also looks in the folder above.
  if (const fs::path above = folder / ".." / field.text();
      !exists(kernel.file, ignored) && exists(above, ignored)) {
    kernel.file = above;
  }
  kernel.text = add_source(field, kernel.file, problem);
  // Compilers take any bytes in comments, but no UTF-16, nor a byte order mark behind our macros.
  if (kernel.text.starts_with("\xEF\xBB\xBF") || kernel.text.find('\0') != std::string::npos) {
    kernel.text = support::read_text_file(kernel.file);
  }
  add_included(field, kernel.file, kernel.text, problem);
}

void read_grid(const Field& section, const Names& names, Kernel& kernel) {
  constexpr std::array kAxes{"X", "Y", "Z"};
  constexpr std::array kDivisors{"GridDivX", "GridDivY", "GridDivZ"};
  const auto extent = [&](const char* member, const char* axis) {
    const std::optional<Field> extents = section.find(member);
    if (extents) extents->allow_only({"X", "Y", "Z"});
    const std::optional<Field> given = extents ? extents->find(axis) : std::nullopt;
    return given ? given->expression(names) : Expression(member, "1", names);
  };
  const bool has_divisors = std::ranges::any_of(
      kDivisors, [&](const char* one) { return section.find(one).has_value(); });
  const bool divides = has_divisors || (section.find("ProblemSize") && !section.find("GlobalSize"));
  if (kernel.language != Language::C || divides)
    (void)section.at(divides ? "ProblemSize" : "GlobalSize");
  if (kernel.language != Language::C) (void)section.at("LocalSize");
  const std::optional<Field> type = section.find("GlobalSizeType");
  const bool in_threads =
      type ? type->one_of({"OpenCL", "CUDA", "Vulkan"}) == 0 : kernel.language == Language::OpenCl;
  kernel.global_counts_blocks = divides || !in_threads;

  for (std::size_t axis = 0; axis < kAxes.size(); ++axis) {
    const Expression& local = kernel.local.emplace_back(extent("LocalSize", kAxes[axis]));
    if (!divides) {
      kernel.global.push_back(extent("GlobalSize", kAxes[axis]));
      continue;
    }
    std::string divisor;
    for (const Field& factor : section.items_of(kDivisors[axis])) {
      divisor +=
          fmt::format("{}({})", divisor.empty() ? "" : " * ", factor.expression(names).text());
    }
    const std::string size =
        axis < kernel.problem_size.size() ? kernel.problem_size[axis].repr() : "1";
    kernel.global.emplace_back(
        fmt::format("the grid from {}.{}", section.path(), kDivisors[axis]),
        fmt::format("ceil({} / ({}))", size, divisor.empty() ? local.text() : divisor), names);
  }
}

Value::List read_problem_size(const Field& field, const Sizes& sizes) {
  Value::List extents;
  for (const Field& extent : field.json().is_array() ? field.items() : std::vector{field}) {
    extents.emplace_back(extent.expression(names_of({}, sizes)).count(values_of(sizes)));
  }
  if (extents.empty() || extents.size() > 3) field.refuse("needs from 1 to 3 sizes");
  return extents;
}

Kernel::Device read_device(const Field& field) {
  field.allow_only({"PlatformId", "DeviceId", "Name"});
  const auto number = [&](const char* member) -> std::optional<int> {
    const std::optional<Field> given = field.find(member);
    if (!given) return std::nullopt;
    return static_cast<int>(std::min<std::int64_t>(given->count(0), INT32_MAX));
  };
  const std::optional<Field> name = field.find("Name");
  return {number("PlatformId"), number("DeviceId"), name ? name->text() : ""};
}

void refuse_what_is_not_tuning(const Field& section) {
  if (const auto profiling = section.find("Profiling"); profiling && profiling->flag()) {
    profiling->refuse("is true, but AOE collects no hardware counters. Set it to false");
  }
  if (const auto input = section.find("SimulationInput")) {
    input->refuse("asks for a simulated run. Remove it to tune, or give T4 results to aoe replay");
  }
  if (const auto stream = section.find("Stream")) stream->refuse("must be null: AOE uses its own");
}

}  // namespace

void read_kernel(const Field& section, ProblemFile& problem) {
  section.allow_only({"Language",        "KernelName",   "KernelFile",    "KernelTypeNames",
                      "CompilerOptions", "Device",       "GlobalSize",    "GlobalSizeType",
                      "LocalSize",       "ProblemSize",  "GridDivX",      "GridDivY",
                      "GridDivZ",        "SharedMemory", "Arguments",     "ReferenceArguments",
                      "Tolerance",       "Timeout",      "BenchmarkName", "Profiling",
                      "SimulationInput", "Stream",       "Misc"});
  Kernel& kernel = problem.kernel.emplace();
  kernel.language = static_cast<Language>(section.at("Language").one_of({"C", "OpenCL", "CUDA"}));
  refuse_what_is_not_tuning(section);
  if (const auto misc = section.find("Misc"))
    warn_of_unused(*misc, "it is not part of T1", problem);
  if (const auto name = section.find("BenchmarkName"); name && problem.name.empty()) {
    problem.name = name->text();
  }
  kernel.name = section.at("KernelName").text();
  const std::vector<Field> types = section.items_of("KernelTypeNames");
  for (const Field& type : types) {
    kernel.name +=
        (&type == &types.front() ? "<" : ", ") + type.text() + (&type == &types.back() ? ">" : "");
  }
  if (const auto device = section.find("Device")) kernel.device = read_device(*device);

  Names names = problem.space.names();
  for (const Field& option : section.items_of("CompilerOptions")) {
    kernel.options.emplace_back(option.path(), option.text(), names);
  }
  if (const auto size = section.find("ProblemSize")) {
    kernel.problem_size = read_problem_size(*size, problem.space.sizes());
  }
  names.insert(names.end(), kKernelNames.begin(), kKernelNames.end());
  read_grid(section, names, kernel);
  read_arguments(section, names, problem);
  read_source(section.at("KernelFile"), kernel, problem);
}

}  // namespace aoe::t1
