#include "frontend/t1/instance.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

namespace aoe::t1 {
namespace {

/// Empties each line `#pragma unroll NAME`.
std::string without_unroll_pragma(const std::string& text, const std::string& name) {
  std::string kept;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::string squeezed = line.substr(0, line.find('/'));
    std::erase_if(squeezed, [](char c) { return c == ' ' || c == '\t' || c == '\r'; });
    kept += (squeezed == "#pragmaunroll" + name ? "" : line) + '\n';
  }
  return kept;
}

/// A kernel's name may hold knobs, as in "gemm<TILE>". Those are replaced by their values.
std::string with_knobs_replaced(const std::string& name, const Names& knobs,
                                const Value::List& values) {
  std::string replaced;
  for (std::size_t at = 0; at < name.size();) {
    const std::size_t end = std::clamp(name.find_first_of("<>, ", at), at + 1, name.size());
    const std::string word = name.substr(at, end - at);
    const auto knob = static_cast<std::size_t>(std::ranges::find(knobs, word) - knobs.begin());
    replaced += knob < knobs.size() ? values[knob].spelling() : word;
    at = end;
  }
  return replaced;
}

std::string source_of(const Kernel& kernel, const Instance& instance, const Names& knobs,
                      const Value::List& values) {
  const bool for_kernel_tuner = !kernel.problem_size.empty();
  std::string macros;
  std::string text = kernel.text;
  for (std::size_t k = 0; k < knobs.size(); ++k) {
    // Kernel Tuner makes such a knob a constant, and takes 0 to leave unrolling to the compiler.
    if (!for_kernel_tuner || kernel.language != Language::Cuda ||
        knobs[k].find("loop_unroll_factor") == std::string::npos) {
      macros += fmt::format("#define {} {}\n", knobs[k], values[k].spelling());
    } else if (values[k].truth()) {
      macros += fmt::format("constexpr int {} = {};\n", knobs[k], values[k].spelling());
    } else {
      text = without_unroll_pragma(text, knobs[k]);
    }
  }
  if (for_kernel_tuner) {
    const auto define = [&](const std::string& name, std::int64_t value) {
      if (std::ranges::count(knobs, name) == 0)
        macros += fmt::format("#define {} {}\n", name, value);
    };
    define("kernel_tuner", 1);
    for (std::size_t axis = 0; axis < 3; ++axis) {
      define(fmt::format("block_size_{}", "xyz"[axis]), instance.grid.threads[axis]);
      define(fmt::format("grid_size_{}", "xyz"[axis]), instance.grid.blocks[axis]);
    }
  }
  std::string file_name = kernel.file.filename().string();
  std::erase_if(file_name, [](char c) { return c == '"' || c == '\\' || c == '\n'; });
  return fmt::format("{}#line 1 \"{}\"\n{}\n", macros, file_name, text);
}

}  // namespace

Grid grid_of(const ProblemFile& problem, const search::Tiling& tiling) {
  const Kernel& kernel = problem.kernel.value();
  const Value::List scope = kernel.scope(problem.space.values_of(tiling));
  Grid grid;
  for (std::size_t axis = 0; axis < kernel.local.size(); ++axis) {
    const std::int64_t threads = grid.threads[axis] = kernel.local[axis].count(scope);
    const std::int64_t global = kernel.global[axis].count(scope);
    grid.blocks[axis] = kernel.global_counts_blocks ? global : (global + threads - 1) / threads;
    if (std::max(threads, grid.blocks[axis]) > INT32_MAX) {
      throw ArithmeticError(kernel.global[axis].explain("that grid is too large for any device"));
    }
  }
  return grid;
}

Instance instantiate(const ProblemFile& problem, const search::Tiling& tiling) {
  const Kernel& kernel = problem.kernel.value();
  const Names knobs = names_of(problem.space.parameters(), {});
  const Value::List values = problem.space.values_of(tiling);
  const Value::List scope = kernel.scope(values);
  Instance instance{.name = with_knobs_replaced(kernel.name, knobs, values),
                    .options = fill_all(kernel.options, values),
                    .grid = grid_of(problem, tiling)};
  std::erase(instance.options, "");  // Published files have such options.
  for (const Argument& argument : kernel.arguments) {
    std::string& scalar = instance.scalars.emplace_back();
    std::int64_t& local_bytes = instance.local_bytes.emplace_back();
    if (!argument.expression) continue;
    if (argument.kind == Argument::Kind::Local) {
      local_bytes = argument.expression->count(scope, 0) * argument.lanes *
                    static_cast<std::int64_t>(argument.type.bytes);
      continue;
    }
    std::string element(argument.type.bytes, '\0');
    store_element(argument.type, argument.expression->evaluate(scope), element.data());
    for (std::int64_t lane = 0; lane < argument.lanes; ++lane) scalar += element;
  }
  instance.source = source_of(kernel, instance, knobs, values);
  return instance;
}

}  // namespace aoe::t1
