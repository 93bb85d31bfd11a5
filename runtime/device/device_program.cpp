#include "runtime/device/device_program.h"

#include <algorithm>

namespace aoe::runtime {

std::unique_ptr<DeviceWeights> DeviceWeights::open(const target::Chip& chip) {
  std::shared_ptr<Device> device = open_device(chip);
  return device ? std::make_unique<DeviceWeights>(std::move(device)) : nullptr;
}

DeviceMemory DeviceWeights::upload(const Constant& weight) {
  std::weak_ptr<void>& known = uploaded_[{weight.data.get(), weight.bytes}];
  if (std::shared_ptr<void> base = known.lock()) return {std::move(base), weight.bytes};
  DeviceMemory memory = device_->allocate(weight.bytes);
  device_->upload(memory.pointer(), weight.data.get(), weight.bytes, {});
  known = memory.base;
  return memory;
}

DeviceProgram::DeviceProgram(const Program& program, DeviceWeights& weights)
    : device_(weights.device()), fault_(device_), constants_(program.constants.size()) {
  for (const std::string& image : program.images) kernels_.emplace_back(device_, image);
  set_up(program, weights);
  inputs_ = allocate_ports(program, Place::Input);
  outputs_ = allocate_ports(program, Place::Output);
  arena_ = device_->allocate(program.arena_bytes);
  std::int64_t scratch_bytes = 0;
  for (const Step& step : program.steps) {
    place_constants(program, step, weights);
    const BoundStep& bound = steps_.emplace_back(bind(step));
    scratch_bytes = std::max(scratch_bytes, bound.kernel->scratch_bytes(call_of(bound, {})));
  }
  scratch_ = device_->allocate(scratch_bytes);
}

void DeviceProgram::set_up(const Program& program, DeviceWeights& weights) {
  std::vector<std::size_t> uses = constant_uses(program);
  for (const Step& step : program.setup) {
    place_constants(program, step, weights);
    const BoundStep bound = bind(step);
    const DeviceMemory scratch = device_->allocate(bound.kernel->scratch_bytes(call_of(bound, {})));
    if (step.packed) {
      bound.kernel->prepare(call_of(bound, scratch));
    } else {
      bound.kernel->enqueue(call_of(bound, scratch));
    }
    if (fault_.take()) refuse_constant_index();
    for (const std::size_t index : constants_of(step)) {
      if (--uses[index] == 0) constants_[index] = {};
    }
  }
}

void DeviceProgram::place_constants(const Program& program, const Step& step,
                                    DeviceWeights& weights) {
  for (const std::size_t index : constants_of(step)) {
    if (constants_[index].base) continue;
    const Constant& constant = program.constants[index];
    constants_[index] =
        constant.data ? weights.upload(constant) : device_->allocate(constant.bytes);
  }
}

/// Allocates the inputs or the outputs, each as large as the furthest byte that a step accesses.
std::vector<DeviceMemory> DeviceProgram::allocate_ports(const Program& program,
                                                        Place::Space space) const {
  std::vector<DeviceMemory> ports;
  for (const Step& step : program.steps) {
    for (std::size_t i = 0; i < step.buffers.size(); ++i) {
      const Place& place = step.buffers[i];
      if (place.space != space) continue;
      ports.resize(std::max(ports.size(), place.index + 1));
      const std::int64_t end = place.offset + kernels_[step.kernel].launch().buffers[i].bytes;
      ports[place.index].bytes = std::max(ports[place.index].bytes, end);
    }
  }
  for (DeviceMemory& port : ports) port = device_->allocate(port.bytes);
  return ports;
}

DeviceProgram::BoundStep DeviceProgram::bind(const Step& step) const {
  const auto pointer = [&](const Place& place) -> DevicePointer {
    switch (place.space) {
      case Place::Input:
        return inputs_[place.index].pointer() + place.offset;
      case Place::Output:
        return outputs_[place.index].pointer() + place.offset;
      case Place::Constant:
        return constants_[place.index].pointer() + place.offset;
      case Place::Arena:
        return arena_.pointer() + place.offset;
      case Place::Nowhere:
        break;
    }
    return {};
  };
  BoundStep bound{&kernels_[step.kernel]};
  for (const Place& place : step.buffers) bound.buffers.push_back(pointer(place));
  if (step.packed) bound.prepared = constants_[*step.packed].pointer();
  return bound;
}

DeviceCall DeviceProgram::call_of(const BoundStep& step, const DeviceMemory& scratch) const {
  return {.buffers = step.buffers,
          .scratch = scratch.pointer(),
          .fault = fault_.pointer(),
          .prepared = step.prepared};
}

bool DeviceProgram::run(std::span<void* const> inputs, std::span<void* const> outputs) const {
  const std::scoped_lock lock(running_);
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i].bytes == 0) continue;
    device_->upload(inputs_[i].pointer(), inputs[i], inputs_[i].bytes, {});
  }
  for (const BoundStep& step : steps_) step.kernel->enqueue(call_of(step, scratch_));
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i].bytes == 0) continue;
    device_->download(outputs[i], outputs_[i].pointer(), outputs_[i].bytes, {});
  }
  return !fault_.take();
}

}  // namespace aoe::runtime
