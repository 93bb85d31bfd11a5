// Reading the models that `--model` or `--singleop` names.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "converter/model_flags.h"
#include "converter/precision/request.h"
#include "converter/regions/split_model.h"
#include "converter/samples.h"
#include "graph/model.h"
#include "runtime/om/contents.h"
#include "subgraph_dump/workload.h"
#include "support/environment.h"
#include "tuner/problems/workload_options.h"

namespace aoe::converter {

/// What one .om file is made from.
struct Network {
  std::string name;  ///< Safe as a file name.
  std::vector<graph::Model> specialisations;
  std::filesystem::path output;  ///< Empty without `--output`.
  /// The specialisations before any pass, if `--precision_mode` may change them.
  std::vector<graph::Model> as_read;
  precision::NodeNames kept;  ///< `--keep_dtype`
  SampleFiles samples;        ///< They fit the model, and no two are the same.
  std::optional<runtime::om::ReducedPrecision> precision;
  /// In place of `specialisations`, if the model has open sizes, loops or host operators.
  std::vector<regions::SplitModel> split;
  onnx::Metadata metadata;
};

/// Throws `std::invalid_argument` on a flag that does not go with the others.
void check_model_flags(const ModelFlags& flags);

/// Also finds out whether the outputs can be written. Throws `std::invalid_argument`. Unless they
/// are for a device, quantised models get integer operators.
std::vector<Network> read_networks(const ModelFlags& flags, bool for_device, int opt_level);

/// Tells which sizes are open and what they are tuned for, and warns of nodes that will be slow.
void describe_networks(const std::vector<Network>& networks, const tuner::Observer& observer);

/// The thread count that the networks are tuned for.
int tuning_threads(const tuner::WorkloadOptions& options, const support::Environment& environment);

/// Gives `options` the networks as whole models, which refer to them. With `search`, which is
/// `--job_type 1`, it also times their choices of fusion and layout, and banks the best.
void add_whole_models(const std::vector<Network>& networks, int opt_level, bool search,
                      tuner::WorkloadOptions& options, const support::Environment& environment,
                      const tuner::Observer& observer);

/// The subgraphs to tune in them, under the bank's choices of fusion and layout.
dump::Workload workload_of(const std::vector<Network>& networks, int opt_level,
                           const tuner::WorkloadOptions& options,
                           const support::Environment& environment);

}  // namespace aoe::converter
