// The racer for PyTorch: a Python process that speaks the protocol described in python/aoe/_race.
#pragma once

#include <filesystem>
#include <memory>

#include "target/chip.h"
#include "tuner/race/racer.h"

namespace aoe::tuner {

/// Starts the process, which takes seconds to load PyTorch. With an empty `python` the racer is
/// unusable. If PyTorch crashes or hangs in a race, the process is started again.
std::unique_ptr<Racer> make_pytorch_racer(std::filesystem::path python, const target::Chip& chip,
                                          int threads);

}  // namespace aoe::tuner
