// The chips that kernels on bytes are tested for.
#pragma once

#include "tests/compiler/harness.h"

namespace aoe::test {

/// Each instruction set, with and without its dot product of bytes.
inline Setup dot_setup(int seed) {
  Setup setup = setup_for(seed % 4 == 0 ? seed : seed * 3 + 1 + seed % 4 / 3);
  target::Chip& chip = setup.target.chip;
  if (seed / 4 % 2 == 0) return setup;
  using target::Feature;
  if (chip.has(Feature::Neon)) chip.features.add({Feature::NeonDot});
  if (chip.has(Feature::Avx2))
    chip.features.add({chip.has(Feature::Avx512) ? Feature::Avx512Vnni : Feature::AvxVnni});
  return setup;
}

}  // namespace aoe::test
