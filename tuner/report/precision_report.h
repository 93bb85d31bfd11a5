// What `--precision_mode` chose, for the reports of `aoe` and `atc`.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace aoe::tuner {

struct PrecisionReport {
  struct Layer {
    std::string name;
    std::string format;
  };
  /// One that ran as a whole model, before it was tuned.
  struct Mixture {
    std::string description;
    double ms = 0;
    double speedup = 1;  ///< Over the original model, timed in turns with it.
    double error = 0;    ///< On the samples that compare mixtures.
    bool chosen = false;
  };

  std::string mode = "must_keep_origin_dtype";
  std::optional<double> max_error;
  std::optional<double> error;        ///< Of the finished file.
  std::vector<std::string> held_out;  ///< The names of the samples that `error` is from.
  std::string choice;                 ///< In words. Empty if the model is unchanged.
  std::vector<Layer> layers;
  std::vector<Mixture> mixtures;
};

/// The text of a JSON object.
std::string to_json(const PrecisionReport& report);

}  // namespace aoe::tuner
