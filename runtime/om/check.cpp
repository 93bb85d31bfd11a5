#include "runtime/om/check.h"

#include <algorithm>
#include <array>
#include <set>
#include <stdexcept>
#include <string_view>

#include "runtime/device/launch.h"
#include "runtime/om/container.h"

namespace aoe::runtime::om {
namespace {

void require(bool condition, const char* cause) {
  if (!condition) throw std::invalid_argument(cause);
}

void check_ports(const std::vector<Port>& ports, const std::vector<Port>& of_first,
                 bool may_be_open) {
  for (Port port : ports) {
    if (may_be_open) std::ranges::replace(port.shape, -1, 0);
    require(find_element_type(port.dtype) != nullptr, "an input or output has an unknown dtype");
    require(within_limits(port.shape), "an input or output is too large");
  }
  require(std::ranges::equal(
              ports, of_first,
              [](const Port& a, const Port& b) { return a.name == b.name && a.dtype == b.dtype; }),
          "its specialisations differ in their inputs or outputs");
}

/// Checks a device kernel's launch against the table, as a device program sizes its copies by the
/// launch.
void check_launch(const StoredKernel& code, target::GpuApi api) {
  Launch launch;
  try {
    launch = read_image(bytes_of(code.library)).launch;
  } catch (const std::runtime_error& error) {
    throw std::invalid_argument(error.what());
  }
  const auto same = [](const Launch::Buffer& buffer, const BufferUse& use) {
    return buffer.bytes == use.bytes && buffer.written == use.written;
  };
  require(launch.api == api && launch.scalars == 0 &&
              launch.prepared_bytes == code.prepared_bytes &&
              std::ranges::equal(launch.buffers, code.buffers, same),
          "a kernel is not the one that its table describes");
}

/// Checks a program's steps in order, tracking which constants have been computed.
class StepChecker {
 public:
  StepChecker(const Contents& contents, const Specialisation& specialisation)
      : kernels_(contents.kernels),
        specialisation_(specialisation),
        constants_(specialisation.program.constants) {}

  void check_step(const Step& step, bool setup) {
    require(step.kernel < specialisation_.kernels.size(), "a step names no kernel");
    const StoredKernel& code = kernels_[specialisation_.kernels[step.kernel]];
    require(step.buffers.size() == code.buffers.size() && step.scalars.empty(),
            "a step does not fit its kernel");
    const bool packing = setup && step.packed;
    require(setup || step.packed || code.prepared_bytes == 0, "a step lacks its packed weights");
    for (std::size_t i = 0; i < code.buffers.size(); ++i) {
      const BufferUse& use = code.buffers[i];
      const bool touched = packing ? use.packed : use.used || (use.packed && !step.packed);
      if (touched || step.buffers[i].space != Place::Nowhere) {
        check_buffer(step.buffers[i], use, setup);
      }
    }
    if (step.packed) {
      require(constant_bytes(*step.packed, packing, setup) == code.prepared_bytes,
              "packed weights do not fit their kernel");
    }
  }

 private:
  void check_buffer(const Place& place, const BufferUse& use, bool setup) {
    require(use.alignment > 0 && place.offset % use.alignment == 0, "a buffer is not aligned");
    require(place.offset + use.bytes <= bytes_available(place, use, setup),
            "a buffer lies outside its memory");
  }

  std::int64_t bytes_available(const Place& place, const BufferUse& use, bool setup) {
    if (place.space == Place::Constant) return constant_bytes(place.index, use.written, setup);
    if (place.space == Place::Nowhere) return 0;
    require(!setup, "a setup step uses an input, an output or the arena");
    if (place.space == Place::Arena) return specialisation_.program.arena_bytes;
    const std::vector<Port>& ports =
        place.space == Place::Input ? specialisation_.inputs : specialisation_.outputs;
    require(place.index < ports.size(), "a step names no input or output");
    require(place.space == Place::Output || !use.written, "a step writes to an input");
    return ports[place.index].bytes();
  }

  std::int64_t constant_bytes(std::size_t index, bool written, bool setup) {
    require(index < constants_.size(), "a step names no constant");
    const Constant& constant = constants_[index];
    if (written) {
      require(setup && !constant.data, "a step writes to a weight");
      computed_.insert(index);
    }
    require(constant.data || constant.bytes == 0 || computed_.contains(index),
            "a step reads a constant that has no value");
    return constant.bytes;
  }

  const std::vector<StoredKernel>& kernels_;
  const Specialisation& specialisation_;
  const std::vector<Constant>& constants_;
  std::set<std::size_t> computed_;
};

/// A region's buffers have no sizes until it runs, so this checks only that its parts fit together.
void check_region(const Contents& contents, const Region& region) {
  const Program& program = region.program;
  for (const std::size_t kernel : region.kernels)
    require(kernel < contents.kernels.size(), "a program names no kernel");
  const Specialisation of_setup{.program = {.constants = program.constants},
                                .kernels = region.kernels};
  StepChecker checker(contents, of_setup);
  for (const Step& step : program.setup) checker.check_step(step, true);
  require(region.sizes.steps.size() == program.steps.size(), "a step has no sizes");
  const std::array counts{region.inputs.size(), region.outputs.size(), program.constants.size(),
                          region.sizes.blocks.size(), std::size_t{1}};
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    const Step& step = program.steps[i];
    require(step.kernel < region.kernels.size(), "a step names no kernel");
    require(step.buffers.size() == contents.kernels[region.kernels[step.kernel]].buffers.size() &&
                step.buffers.size() == region.sizes.steps[i].offsets.size(),
            "a step does not fit its kernel");
    for (const Place& place : step.buffers)
      require(place.index < counts.at(place.space), "a step names no buffer");
    for (const std::size_t scalar : step.scalars)
      require(scalar < region.sizes.scalars.size(), "a step names no scalar");
    require(!step.packed || *step.packed < program.constants.size(), "a step names no constant");
  }
}

}  // namespace

void check(const Contents& contents) {
  require(!contents.specialisations.empty(), "it holds no program");
  for (const StoredKernel& code : contents.kernels) {
    if (contents.api) check_launch(code, *contents.api);
  }
  const Specialisation& first = contents.specialisations.front();
  std::set<std::string_view> names;
  for (const Port& input : first.inputs) {
    require(names.insert(input.name).second, "two inputs have one name");
  }
  for (const Specialisation& specialisation : contents.specialisations) {
    const Interpreted* interpreted = specialisation.interpreted.get();
    check_ports(specialisation.inputs, first.inputs, interpreted != nullptr);
    check_ports(specialisation.outputs, first.outputs, interpreted != nullptr);
    if (interpreted != nullptr) {
      require(!contents.api &&
                  interpreted->main.parameters.size() == specialisation.inputs.size() &&
                  interpreted->main.results.size() == specialisation.outputs.size(),
              "its instructions do not fit its inputs and outputs");
      for (const Region& region : interpreted->regions) check_region(contents, region);
    }
    for (const std::size_t kernel : specialisation.kernels) {
      require(kernel < contents.kernels.size(), "a program names no kernel");
    }
    StepChecker checker(contents, specialisation);
    for (const Step& step : specialisation.program.setup) checker.check_step(step, true);
    for (const Step& step : specialisation.program.steps) checker.check_step(step, false);
  }
}

}  // namespace aoe::runtime::om
