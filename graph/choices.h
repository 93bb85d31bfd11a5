// Yes-or-no choices of fusion and layout, which a heuristic makes unless tuning has decided them.
#pragma once

#include <map>
#include <string>

namespace aoe::graph {

/// Maps a site to its choice. A site names a decision, with the shapes that it concerns and without
/// spaces, such as "planar:conv:1x6x5x5". Places in a graph that look alike share a site.
using Choices = std::map<std::string, bool>;

/// Makes the choices for one graph, and records them.
struct Chooser {
  Choices given;  ///< These override the heuristics.
  Choices taken;

  bool choose(const std::string& site, bool heuristic) {
    const auto found = given.find(site);
    return taken[site] = found == given.end() ? heuristic : found->second;
  }
};

}  // namespace aoe::graph
