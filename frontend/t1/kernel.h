// T1's `KernelSpecification`: a kernel in C, OpenCL or CUDA, with its arguments and its grid.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "frontend/t1/elements.h"
#include "frontend/t1/text_template.h"

namespace aoe::t1 {

enum class Language : std::uint8_t { C, OpenCl, Cuda };

/// What an array holds.
struct Fill {
  enum class Kind : std::uint8_t { Constant, Random, Generator, File };
  Kind kind = Kind::Constant;
  std::string field;  ///< For messages.
  Value value;        ///< The constant, or the bound of random values.
  std::uint64_t seed = 0;
  std::optional<Expression> generator;  ///< It reads `i`, and then the sizes.
  std::filesystem::path file;
};

/// Expressions in it read the knobs, the sizes and `ProblemSize`: see `Kernel::scope`.
struct Argument {
  enum class Kind : std::uint8_t { Scalar, Array, Local };
  std::string name;  ///< Its position, if the file gives no name.
  Kind kind = Kind::Array;
  ElementType type;
  std::int64_t lanes = 1;                ///< 4 for float4.
  std::optional<Expression> expression;  ///< A scalar's value, or the length of local memory.

  // The rest is for an array.
  std::int64_t bytes = 0;
  Fill fill;
  bool passed = true;        ///< As an argument of the kernel.
  bool is_variable = false;  ///< It is copied to the CUDA variable of its name.
  bool read = true;
  bool written = true;
  /// Set if it is checked, against `reference` or else the default tiling's result.
  std::optional<Tolerance> tolerance;
  std::optional<Fill> reference;
};

struct Kernel {
  Language language = Language::C;
  std::string name;
  std::filesystem::path file;  ///< Absolute.
  std::string text;
  std::vector<TextTemplate> options;
  std::vector<Argument> arguments;

  /// For each axis, the threads of a block, and `global` as a number of blocks or of threads.
  std::vector<Expression> local;
  std::vector<Expression> global;
  bool global_counts_blocks = true;
  /// Empty unless the file has that field, which marks it as written for Kernel Tuner.
  Value::List problem_size;

  struct Device {
    std::optional<int> platform;
    std::optional<int> index;
    std::string name;
  };
  Device device;

  /// `values` are a tiling's knobs and the sizes. Returns all that the expressions read.
  [[nodiscard]] Value::List scope(Value::List values) const;
};

/// The names that follow the knobs and sizes in `Kernel::scope`. A knob of that name comes first.
inline constexpr std::array kKernelNames{"ProblemSize", "block_size_x", "block_size_y",
                                         "block_size_z"};

/// The bytes of an array, or of its reference. Throws `std::invalid_argument`.
std::string make_contents(const Argument& array, const Fill& fill, const Value::List& sizes);

}  // namespace aoe::t1
