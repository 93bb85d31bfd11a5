#include "converter/networks.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <utility>

#include "compiler/plan/bank_location.h"
#include "compiler/plan/banked_choices.h"
#include "compiler/plan/selection.h"
#include "converter/input_shapes.h"
#include "converter/open_inputs.h"
#include "converter/split_run.h"
#include "frontend/ascend/single_op.h"
#include "frontend/onnx/file/onnx_file.h"
#include "graph/optimize.h"
#include "support/output_file.h"
#include "target/cores.h"
#include "tuner/problems/graph_search.h"

namespace aoe::converter {
namespace {

namespace fs = std::filesystem;

void check_framework(const std::string& framework) {
  if (framework == "5" || framework == "onnx" || framework == "ONNX") return;
  const std::map<std::string, const char*> others{
      {"0", "Caffe"}, {"1", "MindSpore"}, {"3", "TensorFlow"}};
  if (const auto other = others.find(framework); other != others.end()) {
    throw std::invalid_argument(
        fmt::format("--framework {} is {}, which AOE does not read. Export the model to ONNX, and "
                    "use --framework 5.",
                    framework, other->second));
  }
  throw std::invalid_argument(fmt::format("--framework takes 5, for ONNX, not \"{}\".", framework));
}

fs::path om_file(const std::string& output) {
  const fs::path name = fs::path(output).filename();
  if (name.empty() || name == "." || name == "..") {
    throw std::invalid_argument(
        fmt::format("--output {} names a folder. Add a name: --output {} writes {}.om.", output,
                    (fs::path(output) / "model").string(), (fs::path(output) / "model").string()));
  }
  return output.ends_with(".om") ? output : output + ".om";
}

/// Reads a model for a device, or for a choice of precision. Those need kernels at fixed sizes.
void read_fixed(const onnx::OnnxFile& file, RequestedShapes requested, const char* why,
                Network& network) {
  if (requested.shapes.size() == 1)
    take_open_sizes(network.samples, file.inputs(), requested.shapes.front());
  for (const InputShapes& shapes : requested.shapes) {
    const auto open = [](const std::optional<graph::Dims>& shape) {
      return !shape || std::ranges::count(*shape, -1) > 0;
    };
    try {
      network.specialisations.push_back(file.read(shapes));
    } catch (const onnx::NeedsHost& cause) {
      throw std::invalid_argument(
          fmt::format("{} {} needs a kernel for every node.", cause.what(), why));
    } catch (const std::invalid_argument& cause) {
      if (std::ranges::none_of(file.resolve(shapes), open)) throw;
      throw std::invalid_argument(fmt::format("{} {} needs fixed sizes.", cause.what(), why));
    }
  }
}

/// Reads a model as one graph for each set of shapes, if it can be. Otherwise splits it.
void read_for_cpu(const onnx::OnnxFile& file, const RequestedShapes& requested, int opt_level,
                  Network& network) {
  const auto fixed = [](const std::optional<graph::Dims>& shape) {
    return shape && std::ranges::count(*shape, -1) == 0;
  };
  const bool is_fixed = std::ranges::all_of(file.resolve(requested.shapes.front()), fixed);
  try {
    if (is_fixed && !regions::has_recurrent_layer(file.definition())) {
      for (const InputShapes& shapes : requested.shapes)
        network.specialisations.push_back(file.read(shapes));
      return;
    }
  } catch (const onnx::NeedsHost&) {
    network.specialisations.clear();
  }
  const InputShapes sample = is_fixed ? InputShapes{} : typical_shapes(network.samples);
  for (const InputShapes& shapes : requested.shapes) {
    regions::SplitOptions options = open_inputs(file, shapes, requested.ranges, sample);
    options.opt_level = opt_level;
    try {
      network.split.push_back(regions::split_model(file.definition(), options));
    } catch (const std::invalid_argument& cause) {
      throw std::invalid_argument(file.in_file(cause));
    }
  }
}

Network read_onnx_network(const ModelFlags& flags, const fs::path& path, bool for_device,
                          int opt_level) {
  Network network{.name = path.filename().string(),
                  .output = flags.output ? om_file(*flags.output) : ""};
  const onnx::OnnxFile file(path, runs_without_rule);
  network.metadata = file.metadata();
  if (flags.samples) network.samples = list_samples(*flags.samples);
  RequestedShapes requested = input_shapes(flags, file.inputs());
  if (for_device || precision::parse_request(flags).mode != precision::Mode::KeepDtype) {
    read_fixed(file, std::move(requested),
               for_device ? "A model for a device" : "This --precision_mode", network);
  } else {
    read_for_cpu(file, requested, opt_level, network);
  }
  InputPorts ports = input_ports(network.specialisations);
  for (const regions::SplitModel& model : network.split) ports.push_back(model.inputs);
  network.samples = distinct_samples(network.samples, ports);
  if (flags.keep_dtype && network.split.empty()) {
    network.kept = precision::read_kept_nodes(*flags.keep_dtype, network.specialisations);
  }
  return network;
}

}  // namespace

void check_model_flags(const ModelFlags& flags) {
  using Named = std::pair<const char*, const ModelFlags::Flag*>;
  if (flags.model && flags.singleop) {
    throw std::invalid_argument("give --model or --singleop, not both.");
  }
  for (const auto& [name, flag] : {Named{"--model", &flags.model},
                                   {"--singleop", &flags.singleop},
                                   {"--output", &flags.output},
                                   {"--samples", &flags.samples},
                                   {"--keep_dtype", &flags.keep_dtype}}) {
    if (*flag == "") throw std::invalid_argument(fmt::format("{} is empty. Give it a path.", name));
  }
  for (const auto& [name, flag] : {Named{"--framework", &flags.framework},
                                   {"--input_shape", &flags.input_shape},
                                   {"--dynamic_batch_size", &flags.dynamic_batch_size},
                                   {"--dynamic_image_size", &flags.dynamic_image_size},
                                   {"--dynamic_dims", &flags.dynamic_dims},
                                   {"--samples", &flags.samples},
                                   {"--keep_dtype", &flags.keep_dtype}}) {
    if (*flag && !flags.model) {
      throw std::invalid_argument(fmt::format("{} goes only with --model.", name));
    }
  }
  if (flags.output && !flags.given()) {
    throw std::invalid_argument("--output goes only with --model or --singleop.");
  }
  if (flags.framework) check_framework(*flags.framework);
  precision::parse_request(flags);
}

std::vector<Network> read_networks(const ModelFlags& flags, bool for_device, int opt_level) {
  std::vector<Network> networks;
  if (flags.model)
    networks.push_back(read_onnx_network(flags, *flags.model, for_device, opt_level));
  if (flags.singleop) {
    for (ascend::SingleOp& op : ascend::read_single_ops(*flags.singleop)) {
      const fs::path output = flags.output ? fs::path(*flags.output) / (op.name + ".om") : "";
      networks.push_back({std::move(op.name), {std::move(op.model)}, output});
    }
  }
  const bool keeps_dtypes = precision::parse_request(flags).mode == precision::Mode::KeepDtype;
  for (Network& network : networks) {
    if (!keeps_dtypes) network.as_read = network.specialisations;
    std::ranges::for_each(network.specialisations,
                          for_device ? graph::lower_volumes : graph::lower_quantized);
    if (for_device || network.specialisations.size() > 1)
      std::ranges::for_each(network.specialisations, graph::shrink_raw_weights);
    if (network.output.empty()) continue;
    support::check_replaceable(network.output, "--output " + network.output.string());
  }
  return networks;
}

void describe_networks(const std::vector<Network>& networks, const tuner::Observer& observer) {
  constexpr std::size_t kMostWarnings = 5;
  for (const Network& network : networks) {
    if (network.split.empty()) continue;
    const regions::SplitModel& model = network.split.front();
    if (const std::string sizes = typical_sizes_in_words(model); !sizes.empty()) {
      observer.log(
          tuner::Level::Info,
          fmt::format("sizes stay open, and kernels are chosen for {}. --samples, or ranges in "
                      "--input_shape, choose others.",
                      sizes));
    }
    for (std::size_t i = 0; i < model.slow_nodes.size(); ++i) {
      observer.log(
          i < kMostWarnings ? tuner::Level::Warning : tuner::Level::Debug,
          fmt::format("this runs without a kernel, and far more slowly: {}", model.slow_nodes[i]));
    }
  }
}

int tuning_threads(const tuner::WorkloadOptions& options, const support::Environment& environment) {
  const int wanted =
      std::min(options.threads.value_or(target::default_threads()), target::usable_cores());
  return plan::target_for(options.chip, wanted, environment).threads;
}

void add_whole_models(const std::vector<Network>& networks, int opt_level, bool search,
                      tuner::WorkloadOptions& options, const support::Environment& environment,
                      const tuner::Observer& observer) {
  for (const Network& network : networks) {
    for (const graph::Model& model : network.specialisations)
      options.models.push_back(tuner::whole_model(model, opt_level));
  }
  if (search) {
    options.choices_changed = tuner::search_graphs(
        options.models, tuning_threads(options, environment), options, environment, observer);
  }
  for (const Network& network : networks) {
    if (search && !network.split.empty()) {
      observer.log(tuner::Level::Warning,
                   "--job_type 1 searches fusion and layout only in a model that is one graph with "
                   "fixed sizes. This one is tuned as with --job_type 2.");
    }
    for (const regions::SplitModel& model : network.split)
      options.models.push_back(whole_split_model(network, model));
  }
}

dump::Workload workload_of(const std::vector<Network>& networks, int opt_level,
                           const tuner::WorkloadOptions& options,
                           const support::Environment& environment) {
  const int threads = tuning_threads(options, environment);
  const bank::Snapshot snapshot(plan::locate_bank(environment, bank::Purpose::Reuse, options.chip));
  dump::Workload workload{
      .mode = aten::Mode::Graph, .threads = target::default_threads(), .device = "cpu"};
  for (const Network& network : networks) {
    for (const graph::Model& model : network.specialisations) {
      const graph::OptimizeOptions chosen = plan::with_banked_choices(
          model.graph, {.level = opt_level, .weights = model.weights}, snapshot, threads);
      dump::add_tasks(workload, graph::optimize(model.graph, chosen));
    }
    for (const regions::SplitModel& model : network.split) {
      // A run reads the weights of all its regions.
      const std::int64_t most = workload.parameter_bytes;
      std::int64_t bytes = 0;
      for (const plan::OpenRegion& region : model.regions) {
        workload.parameter_bytes = 0;
        dump::add_tasks(workload, region.optimized);
        bytes += workload.parameter_bytes;
      }
      workload.parameter_bytes = std::max(most, bytes);
    }
  }
  return workload;
}

}  // namespace aoe::converter
