// `allow_mix_precision`: finds the fastest mixture whose error is within a limit.
//
// The steps, and the files that take them:
//
//   layers        find the products with constant weights
//   calibration   choose the scales of their inputs
//   quantizer     round their weights (rounding), and build the model for any mixture
//   layer_times   time each layer in each format
//   layer_errors  measure what each does to the outputs
//   ranking       predict whole mixtures from those, and rank them
//   search        time and run the best as whole models, and correct the predictions by that
//   held_out      check the result
#pragma once

#include <optional>
#include <vector>

#include "converter/precision/held_out.h"
#include "converter/precision/quantizer.h"
#include "converter/precision/ranking.h"
#include "converter/precision/setting.h"
#include "tuner/report/precision_report.h"

namespace aoe::precision {

class MixtureSearch {
 public:
  /// `original` is the model as it converts by default. Once the time budget is spent or a signal
  /// has come, the search ends with what it has found, which may be that model.
  MixtureSearch(graph::Model original, FoldedModel folded, const converter::SampleFiles& files,
                double max_error, Setting setting);
  MixtureSearch(const MixtureSearch&) = delete;
  MixtureSearch& operator=(const MixtureSearch&) = delete;

  [[nodiscard]] bool keeps_original() const { return chosen() == nullptr; }
  [[nodiscard]] bool found_no_layer() const { return found_no_layer_; }
  [[nodiscard]] graph::Model chosen_model() const;
  /// Gives up the chosen mixture, which had this error on the held-out samples, for a safer one.
  void back_off(double held_out_error);

  /// The outputs are missing if the search ended early. It then keeps the original.
  [[nodiscard]] const Expectations& held_out() const { return held_out_; }
  /// Sets the report's layers and mixtures.
  void fill_in(tuner::PrecisionReport& report) const;

 private:
  /// A mixture that has run as a whole model.
  struct Trial {
    Mixture mixture;
    double predicted_error = 0;
    double error = 0;         ///< On the selection samples.
    double likely_error = 0;  ///< With a margin for the scatter between samples.
    double seconds = 0;
    double speedup = 1;  ///< Over the original, in the same rounds.
  };

  void read_samples(const converter::SampleFiles& files);
  void warn_of_zero_outputs() const;
  void warn_of_uncalibrated_layers() const;
  void time_and_rank();
  void try_fastest_format(const FormatLists& allowed, const Costs& costs);
  void log_costs(const FormatLists& allowed, const Costs& costs) const;
  void approach_limit();
  void measure_other_limits();
  void check_on_held_out();
  const Trial& trial_within(double predicted_error);
  Trial& run_trial(Mixture mixture);
  void time_against_original(const CompiledModel& model, Trial& trial);
  [[nodiscard]] const Trial* chosen() const;
  [[nodiscard]] bool has_time_for(int trials) const;
  void show(const char* activity) const;

  Setting setting_;
  double max_error_;
  double max_selection_error_ = max_error_;  ///< Lowered when the held-out samples err more.
  support::Deadline deadline_;
  ModelCompiler compiler_;
  graph::Model original_;
  LayerGraph network_;
  bool found_no_layer_ = false;
  std::optional<CompiledModel> compiled_original_;
  std::vector<Sample> calibration_samples_;
  Expectations selection_;
  Expectations held_out_;
  std::optional<Quantizer> quantizer_;
  std::optional<Ranking> ranking_;
  std::vector<Trial> trials_;
  std::vector<double> original_times_s_;
  double last_trial_s_ = 0;
};

}  // namespace aoe::precision
