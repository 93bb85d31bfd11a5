// Memory for the large tensors of compiled graphs. `malloc` hands such blocks back to the system,
// so each step would pay a page fault for every 4 KiB of its activations.
#pragma once

#include <cstdint>
#include <memory>

namespace aoe::python {

/// Its contents are garbage. Any thread may drop it. Throws `std::bad_alloc`.
std::shared_ptr<char> take_block(std::int64_t bytes);

/// Gives the pages that no block uses back to the system.
void trim_blocks();

}  // namespace aoe::python
