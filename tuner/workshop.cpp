#include "tuner/workshop.h"

#include <algorithm>

namespace aoe::tuner {

void Workshop::update_peak(const toolchain::Deadline& deadline) {
  if (peak_library.empty()) return;
  const Measurement timed = bench.peak(peak_library, deadline);
  if (timed.ok()) {
    peak_flops_per_s = std::max(peak_flops_per_s, kernels::peak_flops(target) / timed.seconds);
  }
}

void Workshop::warn_once(const std::string& topic, const std::string& message) {
  observer.log(warned_about.insert(topic).second ? Level::Warning : Level::Debug, message);
}

}  // namespace aoe::tuner
