// Shares a host operator's loop among threads, if it is long enough.
#pragma once

#include <cstdint>

#include "runtime/threads.h"

namespace aoe::host {

using RangeBody = void (*)(const void* context, std::int64_t first, std::int64_t end);
void share_range(runtime::Threading threading, std::int64_t count, std::int64_t cost,
                 RangeBody body, const void* context);

/// Calls `body(first, end)` on ranges that cover [0, count), unless that is empty. `cost` is the
/// work of one item, counted in copied elements. What `body` throws is thrown again here.
template <class Body>
void parallel_for(runtime::Threading threading, std::int64_t count, std::int64_t cost,
                  const Body& body) {
  const RangeBody call = [](const void* context, std::int64_t first, std::int64_t end) {
    (*static_cast<const Body*>(context))(first, end);
  };
  share_range(threading, count, cost, call, &body);
}

}  // namespace aoe::host
