#include "converter/split_run.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "compiler/plan/package.h"
#include "converter/feeds.h"

namespace aoe::converter {
namespace {

namespace om = runtime::om;

Feed typical_feed(const Network& network, const runtime::Session& session) {
  const std::vector<runtime::Port>& ports = session.contents().specialisations.front().inputs;
  // With several sets of shapes, a sample may be for another one.
  if (network.split.size() == 1) {
    const InputShapes typical = typical_shapes(network.samples);
    for (const std::filesystem::path& file : network.samples) {
      if (typical_shapes({file}) == typical)
        return {0, read_sample(file, {ports}).inputs, {}, file};
    }
  }
  return std::move(make_feeds(session, std::nullopt, 0).front());
}

}  // namespace

tuner::WholeModel whole_split_model(const Network& network, const regions::SplitModel& model) {
  tuner::WholeModel whole;
  for (const plan::OpenRegion& open : model.regions) whole.nodes += open.model.graph.nodes.size();
  // A region's cut holds for every size, so it has no choices.
  whole.cut = [&model](const tuner::WholeModel::Optimizer&) {
    std::vector<tuner::ModelPart> parts;
    for (const plan::OpenRegion& open : model.regions)
      parts.push_back({open.optimized, {.level = open.opt_level}});
    return parts;
  };
  whole.assemble = [&](std::span<const plan::Plan> plans, std::vector<runtime::Program> programs,
                       const compiler::Target& target) -> tuner::WholeModel::Run {
    om::Contents contents{.model = network.name,
                          .soc_version = target.chip.soc_version,
                          .isa = target.chip.isa(),
                          .threads = target.threads};
    om::Specialisation specialisation{model.inputs, model.outputs};
    om::Interpreted program = model.program;
    for (std::size_t i = 0; i < plans.size(); ++i) {
      program.regions.push_back(plan::package_region(contents, specialisation, model.regions[i],
                                                     plans[i], std::move(programs[i])));
    }
    specialisation.interpreted = std::make_shared<const om::Interpreted>(std::move(program));
    contents.specialisations.push_back(std::move(specialisation));
    const auto session =
        std::make_shared<const runtime::Session>(std::move(contents), network.name, target.threads);
    const auto feed = std::make_shared<Feed>(typical_feed(network, *session));
    return [session, feed, inputs = borrow_arrays(feed->inputs)] {
      std::ignore = session->run(0, inputs, nullptr);
    };
  };
  return whole;
}

}  // namespace aoe::converter
