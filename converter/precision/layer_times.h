// Times each layer in each format, with the tuner, so that the bank keeps the times.
#pragma once

#include "converter/precision/quantizer.h"
#include "converter/precision/ranking.h"
#include "converter/precision/setting.h"

namespace aoe::precision {

/// Fills in the seconds of `costs`. A kernel that the tuner does not reach by `timing_end` gets an
/// estimate. Removes from `allowed` the formats that fail.
/// Throws like `check_time`, at `deadline`.
void time_layers(Quantizer& quantizer, const Setting& setting, const support::Deadline& timing_end,
                 const support::Deadline& deadline, FormatLists& allowed, Costs& costs);

/// Removes the formats that cannot make the model faster than float32 does.
void drop_slow_formats(const LayerGraph& network, const Costs& costs, FormatLists& allowed);

}  // namespace aoe::precision
