// A whole model as kernel calls on planned memory, and running it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/kernel.h"
#include "runtime/threads.h"

namespace aoe::runtime {

/// Where a buffer starts.
struct Place {
  enum Space : std::uint8_t {
    Input,
    Output,
    Constant,
    Arena,
    Nowhere,  ///< No buffer: only the preparing stages read it, and they have run.
  };
  Space space = Nowhere;
  std::size_t index = 0;    ///< Which input, output or constant, or which of the arena's buffers.
  std::int64_t offset = 0;  ///< In bytes.
  bool operator==(const Place&) const = default;
};

struct Step {
  std::size_t kernel = 0;
  std::vector<Place> buffers;
  std::vector<std::size_t> scalars;  ///< Indices into the program's scalars.
  /// The constant that holds what the kernel's preparing stages make. A setup step that has one
  /// runs those stages and no others.
  std::optional<std::size_t> packed;
  /// The step may run concurrently with the preceding steps, back to the last one without this
  /// flag.
  bool alongside = false;
  std::vector<std::int64_t> sizes;  ///< For a kernel with open sizes.
  bool operator==(const Step&) const = default;
};

/// What a step computes, for a profile.
struct StepNote {
  std::string op;
  std::string description;
  std::vector<std::string> nodes;  ///< The names of the model's nodes, the main one first.
};

struct Constant {
  std::int64_t bytes = 0;
  /// Null until it is given or computed, and again once no step needs it.
  std::shared_ptr<const char> data;
};

struct Program {
  std::vector<Kernel> kernels;
  /// First the weights, which the caller gives, and then what `setup` makes of them.
  std::vector<Constant> constants;
  std::vector<Step> setup;
  std::vector<Step> steps;
  std::int64_t arena_bytes = 0;
  std::vector<std::string> images;  ///< A program for a device has these in place of `kernels`.
  std::vector<StepNote> notes;      ///< One for each of `steps`, or none.
};

/// `constants_of` lists the constants that a step reads or fills. `constant_uses` counts each
/// constant's uses over all steps.
std::vector<std::size_t> constants_of(const Step& step);
std::vector<std::size_t> constant_uses(const Program& program);
/// Throws `std::invalid_argument`, for a setup step that met an index out of range.
[[noreturn]] void refuse_constant_index();

/// Runs the setup steps and drops them, along with each constant as soon as no step reads it.
/// Throws `std::invalid_argument` if a kernel meets an index out of range.
void prepare(Program& program, Threading threading);

/// Runs a prepared program, with all its steps in one parallel region. Any number of threads may
/// do so at once: the arena and scratch are the calling thread's, and are allocated only when they
/// must grow. Returns false if a kernel met an index out of range.
[[nodiscard]] bool run(const Program& program, std::span<void* const> inputs,
                       std::span<void* const> outputs, std::span<const float> scalars,
                       Threading threading);
/// The same, with other steps and another arena in place of the program's. A step with no buffers
/// is skipped. Under a `Profile`, the steps must correspond to the program's one to one.
[[nodiscard]] bool run_steps(const Program& program, std::span<const Step> steps,
                             std::int64_t arena_bytes, std::span<void* const> inputs,
                             std::span<void* const> outputs, std::span<const float> scalars,
                             Threading threading);

}  // namespace aoe::runtime
