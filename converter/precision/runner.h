// Compiles a model, runs it on samples in this process, and compares its outputs.
#pragma once

#include <cstddef>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "bank/location.h"
#include "compiler/plan/plan.h"
#include "converter/samples.h"

namespace aoe::precision {

using converter::Sample;
/// The row-major elements of each output of one run.
using Outputs = std::vector<std::vector<char>>;

/// Throws `std::runtime_error` once the deadline has passed.
void check_time(const support::Deadline& deadline);

struct CompiledModel {
  runtime::Program program;  ///< Prepared.
  runtime::Threading threading;
  std::vector<graph::TensorType> output_types;

  /// Reuses the memory of `outputs`. Throws `std::invalid_argument` on an index out of range.
  void run(const Sample& sample, Outputs& outputs) const;
  [[nodiscard]] std::vector<Outputs> run_all(std::span<const Sample> samples,
                                             const support::Deadline& deadline) const;
};

Outputs allocate_outputs(std::span<const graph::TensorType> types);
/// The addresses that a program or a session takes.
std::vector<void*> addresses_of(const Sample& sample);
std::vector<void*> addresses_of(Outputs& outputs);

/// Plans models with the bank's tilings. Each method throws like `plan::make_plan`.
class ModelCompiler {
 public:
  ModelCompiler(compiler::Target target, int opt_level, bank::Location bank,
                const support::Environment& environment);

  /// The program has its kernels, but no weights yet.
  runtime::Program load(const graph::Model& model, const support::Deadline& deadline);
  /// `weights` has an entry for each of the model's inputs.
  [[nodiscard]] CompiledModel prepare(const graph::Model& model, runtime::Program program,
                                      std::span<const std::shared_ptr<const char>> weights) const;
  CompiledModel compile(const graph::Model& model, const support::Deadline& deadline) {
    return prepare(model, load(model, deadline), model.weights);
  }
  /// From now on, uses the records that have been stored meanwhile.
  void reread_bank();

  [[nodiscard]] const compiler::Target& target() const { return target_; }

 private:
  compiler::Target target_;
  int opt_level_;
  bank::Location bank_;
  bank::Snapshot snapshot_;
  toolchain::Compiler compiler_;
  toolchain::KernelCache cache_;
  std::vector<plan::PlannedKernel> planned_;
  std::set<std::string> planned_keys_;
};

/// Adds up the differences between the float outputs of two models, over samples.
class ErrorMeter {
 public:
  void add(std::span<const graph::TensorType> types, const Outputs& actual,
           const Outputs& expected);
  /// The largest relative norm of an output's difference. It is infinite if the models disagree on
  /// a NaN or an infinity.
  [[nodiscard]] double error() const;
  /// The standard error of `error`, as a share of it, from the scatter between the samples.
  [[nodiscard]] double uncertainty() const;

 private:
  struct Sums {
    double squared_difference = 0;
    double squared_norm = 0;

    [[nodiscard]] double error() const;
  };
  /// The totals of the output with the largest error, and its index.
  [[nodiscard]] std::pair<Sums, std::size_t> worst() const;

  std::vector<std::vector<Sums>> samples_;  ///< Each has an entry for each output.
};

ErrorMeter measure_error(const CompiledModel& model, std::span<const Sample> samples,
                         std::span<const Outputs> expected, const support::Deadline& deadline);

}  // namespace aoe::precision
