// A graph as text: JSON to send it to a worker process, and a listing for people.
#pragma once

#include <string>
#include <string_view>

#include "graph/graph.h"

namespace aoe::graph {

std::string to_json(const Graph& graph);
/// Throws `std::invalid_argument` on anything but a well-formed graph.
Graph from_json(std::string_view text);

/// One line for each input and node, such as `%3 = conv(%0, %1) groups=1 ... : float32 1x8x4x4`.
/// Strides are shown where they are not row-major. Nothing parses this format.
std::string to_text(const Graph& graph);

}  // namespace aoe::graph
