// A chip's arithmetic peak: a kernel that measures it, and a guess for before it has been measured.
#pragma once

#include "compiler/generator.h"

namespace aoe::compiler {

inline constexpr double kPeakFlopsPerTask = 192 * 1024 * 1024;

/// A kernel with a task for each thread, or for each multiprocessor of a GPU. A task does
/// `kPeakFlopsPerTask` in independent multiply-adds on registers. The kernel's only buffer must
/// hold `threads * 64` floats.
Source peak_kernel(const Target& target);
/// The floating-point operations in one call of that kernel.
double peak_flops(const Target& target);

/// What a good kernel might reach.
struct Rates {
  double flops_per_s = 0;
  double bytes_per_s = 0;
};
Rates typical_rates(const Target& target);

}  // namespace aoe::compiler
