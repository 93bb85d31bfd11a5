// The window family: pooling and depthwise convolution, in which channels never mix.
//
//   problem.h     the operator as a source, a target and two axes
//   walk.h        along one axis, which sources a tile of targets reads
//   tiles.h       a tiling, and the counts that follow from it
//   sweep.h       tasks, bands and tiles, with lanes along channels or along columns
//   pooling.h, depthwise.h   what each operator does in a tile
//   unpooling.h   the gradient of max pooling, which follows indices and not windows
#pragma once

#include <memory>

#include "compiler/family.h"

namespace aoe::kernels {

/// Whether a convolution or its gradient is depthwise, with one filter for each channel.
bool keeps_channels_apart(const graph::Subgraph& subgraph, const graph::Node& conv);
std::unique_ptr<Generator> make_window(const graph::Subgraph& subgraph, const Target& target);

}  // namespace aoe::kernels
