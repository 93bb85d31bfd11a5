// Applies `--precision_mode` to the networks of one command, and checks the finished file.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "converter/conversion.h"
#include "converter/precision/request.h"
#include "converter/precision/setting.h"
#include "tuner/report/precision_report.h"

namespace aoe::precision {

class MixtureSearch;

class PrecisionChoice {
 public:
  /// Replaces the networks' models by those to tune and convert. A signal ends it early, and the
  /// caller's next step reports that. Throws `std::invalid_argument` if the mode cannot serve these
  /// networks or this target.
  PrecisionChoice(const Request& request, std::vector<converter::Network>& networks,
                  Setting setting);
  PrecisionChoice(const PrecisionChoice&) = delete;
  PrecisionChoice& operator=(const PrecisionChoice&) = delete;
  ~PrecisionChoice();

  /// For `convert`. It measures the file's error, and is empty if there is none to measure.
  [[nodiscard]] converter::FileCheck file_check();
  [[nodiscard]] const tuner::PrecisionReport& report() const { return report_; }
  /// Lines for the user about what was chosen. Empty in the default mode.
  [[nodiscard]] std::string summary() const;

 private:
  void round_to_bfloat16(std::vector<converter::Network>& networks);
  void search_mixtures(converter::Network& network);
  void apply_mixture(converter::Network& network);
  bool check(const std::filesystem::path& file, converter::Network& network);

  Request request_;
  Setting setting_;
  tuner::PrecisionReport report_;
  /// What a file is compared with. Both are empty if it is not.
  std::vector<graph::Model> originals_;
  converter::SampleFiles sample_files_;
  std::unique_ptr<MixtureSearch> search_;
};

}  // namespace aoe::precision
