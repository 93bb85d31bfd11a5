// Memory for the large tensors of compiled graphs. `malloc` returns such blocks to the system,
// so each step would pay a page fault for every 4 KiB of its activations.
#pragma once

#include <cstdint>
#include <memory>

namespace aoe::python {

/// An uninitialised block, which any thread may free. Throws `std::bad_alloc`.
std::shared_ptr<char> take_block(std::int64_t bytes);

/// Returns the pages that no block uses to the system.
void trim_blocks();

}  // namespace aoe::python
