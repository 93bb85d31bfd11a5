// The JSON in an .om file, which describes everything but the blobs.
#pragma once

#include <string>

#include "runtime/om/container.h"
#include "runtime/om/contents.h"

namespace aoe::runtime::om {

/// Returns the table, and adds the blobs that it refers to to `blobs`.
std::string encode_table(const Contents& contents, BlobLayout& blobs);

/// The result's blobs point into the container's memory. Throws `std::invalid_argument` with the
/// cause only. Every number is small enough that sums cannot overflow; `check` tests that they are
/// consistent.
Contents decode_table(const Container& container);

/// A summary for users, as indented JSON: the table without the memory plan.
std::string describe(const Contents& contents);

}  // namespace aoe::runtime::om
