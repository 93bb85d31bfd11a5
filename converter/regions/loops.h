// Rewrites Scan and the recurrent layers as Loop.
#pragma once

#include "converter/regions/values.h"

namespace aoe::regions {

bool is_recurrent(const NodeDef& node);

/// These write the nodes that compute the outputs of `node`. They throw `std::invalid_argument`.
void write_scan(const NodeDef& node, const NodeWriter& out);
void write_recurrent(const NodeDef& node, const NodeWriter& out);

}  // namespace aoe::regions
