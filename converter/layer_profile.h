// A converted model's time by layer, for `aoe run --profile`.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "converter/feeds.h"
#include "runtime/profile.h"

namespace aoe::converter {

struct LayerTime {
  runtime::StepNote note;
  std::int64_t calls = 0;  ///< In one run. A loop's body has several.
  double ms = 0;           ///< The median over the runs, of all its calls together.

  /// Its main node's name, or its operator's if it has no node, as a change of layout may not.
  [[nodiscard]] std::string name() const;
};

struct LayerProfile {
  std::string title;
  std::vector<LayerTime> layers;  ///< The slowest first.
  std::vector<runtime::Profile::Event> last_run;
};

/// Without `loop`, it runs for about a second. Throws `std::invalid_argument` on a device.
LayerProfile profile_layers(const runtime::Session& session, Feed& feed, std::optional<int> loop);

/// The last run of each profile as one track, in the JSON of chrome://tracing and Perfetto.
std::string chrome_trace(std::span<const LayerProfile> profiles);

}  // namespace aoe::converter
