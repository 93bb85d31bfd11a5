#include "runtime/program.h"

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <utility>

#include "runtime/profile.h"
#include "runtime/region.h"
#include "support/deadline.h"

namespace aoe::runtime {
namespace {

/// Kernels write only to their outputs, but take every buffer as a mutable pointer.
char* writable(const Constant& constant) { return const_cast<char*>(constant.data.get()); }

std::shared_ptr<const char> share(Memory memory) {
  const auto owner = std::make_shared<Memory>(std::move(memory));
  return {owner, owner->data()};
}

void run_setup_step(Program& program, const Step& step, Threading threading) {
  std::vector<void*> buffers;
  for (const Place& place : step.buffers) {
    buffers.push_back(nullptr);
    if (place.space != Place::Constant) continue;
    Constant& constant = program.constants[place.index];
    if (!constant.data) constant.data = share(Memory(constant.bytes));
    buffers.back() = writable(constant) + place.offset;
  }
  const Kernel& kernel = program.kernels[step.kernel];
  if (step.packed) {
    program.constants[*step.packed].data = share(kernel.prepare(buffers.data(), threading));
  } else if (!kernel.run(buffers.data(), nullptr, threading)) {
    refuse_constant_index();
  }
}

/// The scratch that one run needs in addition to `Program::arena_bytes`.
struct ScratchNeeds {
  std::int64_t buffers = 0;
  std::int64_t scalars = 0;
  std::int64_t stages = 0;
  std::int64_t local_bytes = 0;
  std::int64_t shared_bytes = 0;
};

ScratchNeeds needs_of(const Program& program, std::span<const Step> steps) {
  ScratchNeeds needs;
  std::int64_t shared = 0;
  for (const Step& step : steps) {
    if (step.buffers.empty()) continue;
    const KernelNeeds own = program.kernels[step.kernel].needs(step.sizes);
    needs.buffers += std::ssize(step.buffers);
    needs.scalars += std::ssize(step.scalars);
    needs.stages += std::ssize(own.tasks);
    needs.local_bytes = std::max(needs.local_bytes, own.local_bytes);
    shared = (step.alongside ? shared : 0) + round_up(own.shared_bytes, kPageBytes);
    needs.shared_bytes = std::max(needs.shared_bytes, shared);
  }
  return needs;
}

/// Runs the stages with one more between each two steps, which reads the clock. `ends` has the
/// number of stages up to the end of each step.
void run_profiled(const Program& program, std::span<const StageCall> stages,
                  const std::vector<std::ptrdiff_t>& ends, std::int64_t local_bytes, char* scratch,
                  Threading threading) {
  std::vector<double> times(ends.size() + 1);
  void* const buffer = times.data();
  const KernelCall call{&buffer};
  const KernelEntry read_clock = [](const KernelCall* own, std::int64_t at, std::int64_t, char*) {
    static_cast<double*>(own->buffers[0])[at] = support::now_s();
  };
  std::vector<StageCall> all{{read_clock, &call, 0, 1}};
  for (std::size_t i = 0; i < ends.size(); ++i) {
    all.insert(all.end(), stages.begin() + (i > 0 ? ends[i - 1] : 0), stages.begin() + ends[i]);
    all.push_back({read_clock, &call, static_cast<std::int64_t>(i + 1), 1});
  }
  for (StageCall& stage : all) stage.waits = true;
  run_region(all, local_bytes, scratch, threading);
  for (std::size_t i = 0; i < ends.size(); ++i) {
    if (ends[i] == (i > 0 ? ends[i - 1] : 0)) continue;
    Profile::active()->events.push_back({&program.steps[i],
                                         i < program.notes.size() ? program.notes[i] : StepNote{},
                                         times[i], times[i + 1]});
  }
}

}  // namespace

std::vector<std::size_t> constants_of(const Step& step) {
  std::vector<std::size_t> indices;
  for (const Place& place : step.buffers) {
    if (place.space == Place::Constant) indices.push_back(place.index);
  }
  if (step.packed) indices.push_back(*step.packed);
  return indices;
}

std::vector<std::size_t> constant_uses(const Program& program) {
  std::vector<std::size_t> uses(program.constants.size());
  for (const auto* steps : {&program.setup, &program.steps}) {
    for (const Step& step : *steps) {
      for (const std::size_t index : constants_of(step)) ++uses[index];
    }
  }
  return uses;
}

void refuse_constant_index() {
  throw std::invalid_argument("one of the model's constant indices is out of range.");
}

void prepare(Program& program, Threading threading) {
  std::vector<std::size_t> uses = constant_uses(program);
  for (const Step& step : program.setup) {
    run_setup_step(program, step, threading);
    for (const std::size_t index : constants_of(step)) {
      if (--uses[index] == 0) program.constants[index].data.reset();
    }
  }
  program.setup.clear();
  for (std::size_t index = 0; index < uses.size(); ++index) {
    if (uses[index] == 0) program.constants[index].data.reset();
  }
}

bool run(const Program& program, std::span<void* const> inputs, std::span<void* const> outputs,
         std::span<const float> scalars, Threading threading) {
  return run_steps(program, program.steps, program.arena_bytes, inputs, outputs, scalars,
                   threading);
}

bool run_steps(const Program& program, std::span<const Step> steps, std::int64_t arena_bytes,
               std::span<void* const> inputs, std::span<void* const> outputs,
               std::span<const float> scalars, Threading threading) {
  threading.threads = std::max(1, threading.threads);
  const ScratchNeeds needs = needs_of(program, steps);
  std::int64_t total = 0;
  const auto reserve = [&](std::int64_t count, std::int64_t size) {
    return std::exchange(total, total + round_up(count * size, kPageBytes));
  };
  const std::int64_t team_at = reserve(region_bytes(needs.local_bytes, threading.threads), 1);
  const std::int64_t shared_at = reserve(needs.shared_bytes, 1);
  const std::int64_t arena_at = reserve(arena_bytes, 1);
  const std::int64_t calls_at = reserve(std::ssize(steps), sizeof(KernelCall));
  const std::int64_t stages_at = reserve(needs.stages, sizeof(StageCall));
  const std::int64_t buffers_at = reserve(needs.buffers, sizeof(void*));
  const std::int64_t scalars_at = reserve(needs.scalars, sizeof(float));
  char* const memory = scratch_arena(total);

  const auto address = [&](const Place& place) -> char* {
    switch (place.space) {
      case Place::Input:
        return static_cast<char*>(inputs[place.index]) + place.offset;
      case Place::Output:
        return static_cast<char*>(outputs[place.index]) + place.offset;
      case Place::Constant:
        return writable(program.constants[place.index]) + place.offset;
      case Place::Arena:
        return memory + arena_at + place.offset;
      case Place::Nowhere:
        break;
    }
    return nullptr;
  };
  auto* call = reinterpret_cast<KernelCall*>(memory + calls_at);
  auto* const stages = reinterpret_cast<StageCall*>(memory + stages_at);
  auto* buffer = reinterpret_cast<void**>(memory + buffers_at);
  auto* scalar = reinterpret_cast<float*>(memory + scalars_at);
  StageCall* stage = stages;
  char* shared = memory + shared_at;
  std::int64_t fault = 0;
  const bool profiled = Profile::active() != nullptr;
  std::vector<std::ptrdiff_t> ends;
  for (const Step& step : steps) {
    if (profiled) ends.push_back(stage - stages);
    if (step.buffers.empty()) continue;
    const Kernel& kernel = program.kernels[step.kernel];
    const KernelHeader& header = kernel.header();
    const KernelNeeds own = kernel.needs(step.sizes);
    if (!step.alongside) shared = memory + shared_at;
    char* const packed = step.packed ? writable(program.constants[*step.packed]) : nullptr;
    std::construct_at(call, KernelCall{buffer, scalar, packed, shared, &fault, step.sizes.data()});
    for (const Place& place : step.buffers) *buffer++ = address(place);
    for (const std::size_t index : step.scalars) *scalar++ = scalars[index];
    for (std::int64_t i = header.preparing_stages; i < header.stages; ++i) {
      const bool waits = !step.alongside || i > header.preparing_stages;
      std::construct_at(stage++, StageCall{kernel.entry(), call, i, own.tasks[i], waits});
    }
    shared += round_up(own.shared_bytes, kPageBytes);
    ++call;
    if (profiled) ends.back() = stage - stages;
  }
  if (profiled) {
    run_profiled(program, {stages, stage}, ends, needs.local_bytes, memory + team_at, threading);
  } else {
    run_region({stages, stage}, needs.local_bytes, memory + team_at, threading);
  }
  return fault == 0;
}

}  // namespace aoe::runtime
