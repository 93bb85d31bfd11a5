// Plans, builds and times a whole model in the tuner's own process.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "bank/bank.h"
#include "tuner/step/whole_model.h"

namespace aoe::runtime {
class DeviceWeights;
}

namespace aoe::tuner {

using ModelParts = std::vector<ModelPart>;
using Plans = std::vector<plan::Plan>;  ///< One for each part.

/// The choices of all the parts.
graph::Choices choices_of(const ModelParts& parts);
/// The distinct kernels that every run calls.
std::vector<plan::PlannedKernel> kernels_of(const Plans& plans);

/// Adds a copy of `record` with each part's key and choices, in place of the one in `snapshot`.
void record_choices(const ModelParts& parts, bank::Record record, const bank::Snapshot& snapshot,
                    bank::Batch& batch);

/// One run.
double time_s(const WholeModel::Run& run);
/// The time of each key's calls in one run on the CPU, where each kernel finds the caches as its
/// neighbours leave them.
std::map<std::string, double> time_kernels_s(const WholeModel::Run& run);

/// Its functions throw like `plan::make_plan` and `plan::load`.
class ModelRunner {
 public:
  ModelRunner(const WholeModel& model, compiler::Target target, runtime::Pool pool,
              const support::Environment& environment, const support::Deadline& deadline);
  ~ModelRunner();

  /// With the choices that the bank holds.
  [[nodiscard]] ModelParts cut(const bank::Snapshot& snapshot) const;
  /// With these choices, and at no lower level than this.
  [[nodiscard]] ModelParts cut_with(const graph::Choices& choices, int least_level = 0) const;
  [[nodiscard]] Plans plan(const ModelParts& parts, const bank::Snapshot& snapshot,
                           std::vector<plan::PlannedKernel> known = {}) const;
  /// The result is valid for as long as this object is.
  [[nodiscard]] WholeModel::Run build(const ModelParts& parts, const Plans& plans);

  /// Throws `std::runtime_error` once the deadline has passed.
  void check_deadline() const;
  [[nodiscard]] const toolchain::Compiler& compiler() const { return compiler_; }

 private:
  [[nodiscard]] ModelPart optimize(const graph::Graph& graph, graph::OptimizeOptions options) const;
  WholeModel::Run on_made_up_data(std::size_t index, const ModelPart& part,
                                  runtime::Program program);
  std::shared_ptr<char> made_up(std::size_t part, std::size_t position,
                                const graph::TensorType& type);

  const WholeModel& model_;
  compiler::Target target_;
  runtime::Threading threading_;
  toolchain::Compiler compiler_;
  toolchain::KernelCache cache_;
  std::unique_ptr<runtime::DeviceWeights> weights_;
  support::Deadline deadline_;
  /// By part, position and size. The builds share them.
  std::map<std::tuple<std::size_t, std::size_t, std::int64_t>, std::shared_ptr<char>> buffers_;
  std::int64_t buffer_bytes_ = 0;
};

}  // namespace aoe::tuner
