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

Network read_onnx_network(const ModelFlags& flags, const fs::path& path) {
  Network network{.name = path.filename().string(),
                  .output = flags.output ? om_file(*flags.output) : ""};
  const onnx::OnnxFile file(path);
  if (flags.samples) network.samples = list_samples(*flags.samples);
  std::vector<InputShapes> all = input_shapes(flags, file.inputs());
  if (all.size() == 1) take_open_sizes(network.samples, file.inputs(), all.front());
  for (const InputShapes& shapes : all) network.specialisations.push_back(file.read(shapes));
  network.samples = distinct_samples(network.samples, input_ports(network.specialisations));
  if (flags.keep_dtype) {
    network.kept = precision::read_kept_nodes(*flags.keep_dtype, network.specialisations);
  }
  return network;
}

std::vector<const graph::Model*> models_of(const std::vector<Network>& networks) {
  std::vector<const graph::Model*> models;
  for (const Network& network : networks) {
    for (const graph::Model& model : network.specialisations) models.push_back(&model);
  }
  return models;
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

std::vector<Network> read_networks(const ModelFlags& flags, bool for_device) {
  std::vector<Network> networks;
  if (flags.model) networks.push_back(read_onnx_network(flags, *flags.model));
  if (flags.singleop) {
    for (ascend::SingleOp& op : ascend::read_single_ops(*flags.singleop)) {
      const fs::path output = flags.output ? fs::path(*flags.output) / (op.name + ".om") : "";
      networks.push_back({std::move(op.name), {std::move(op.model)}, output});
    }
  }
  const bool keeps_dtypes = precision::parse_request(flags).mode == precision::Mode::KeepDtype;
  for (Network& network : networks) {
    if (!keeps_dtypes) network.as_read = network.specialisations;
    if (!for_device) std::ranges::for_each(network.specialisations, graph::lower_quantized);
    if (for_device || network.specialisations.size() > 1)
      std::ranges::for_each(network.specialisations, graph::shrink_raw_weights);
    if (network.output.empty()) continue;
    support::check_replaceable(network.output, "--output " + network.output.string());
  }
  return networks;
}

int tuning_threads(const tuner::WorkloadOptions& options, const support::Environment& environment) {
  const int cores = target::usable_cores();
  const int wanted = std::min(options.threads.value_or(cores), cores);
  return plan::target_for(options.chip, wanted, environment).threads;
}

void search_networks(const std::vector<Network>& networks, int opt_level,
                     const tuner::WorkloadOptions& options, const support::Environment& environment,
                     const tuner::Observer& observer) {
  tuner::search_graphs(models_of(networks), opt_level, tuning_threads(options, environment),
                       options, environment, observer);
}

dump::Workload workload_of(const std::vector<Network>& networks, int opt_level,
                           const tuner::WorkloadOptions& options,
                           const support::Environment& environment) {
  const int threads = tuning_threads(options, environment);
  const bank::Snapshot snapshot(plan::locate_bank(environment, bank::Purpose::Reuse, options.chip));
  dump::Workload workload{
      .mode = aten::Mode::Graph, .threads = target::usable_cores(), .device = "cpu"};
  for (const graph::Model* model : models_of(networks)) {
    dump::add_tasks(
        workload, graph::optimize(model->graph,
                                  plan::with_banked_choices(
                                      model->graph, {.level = opt_level, .weights = model->weights},
                                      snapshot, threads)));
  }
  return workload;
}

}  // namespace aoe::converter
