#include "target/gpu_names.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

namespace aoe::target {
namespace {

std::vector<std::string> words_of_name(std::string_view name) {
  std::vector<std::string> words(1);
  for (char c : name) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
    if ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9')) {
      words.back() += c;
    } else {
      words.emplace_back();
    }
  }
  for (const char* filler : {"", "r", "tm", "geforce", "tesla"}) std::erase(words, filler);
  return words;
}

/// Removes the words that name a MIG slice, and returns them. A slice has its own number of
/// multiprocessors and its own share of the L2.
std::vector<std::string> take_mig_profile(std::vector<std::string>& words) {
  const auto mig = std::ranges::find(words, "mig");
  std::vector<std::string> profile(mig, words.end());
  words.erase(mig, words.end());
  // A virtual GPU on a slice is called "GRID A100D-3-40C", for 3g.40gb.
  const auto starts_with_digit = [](const std::string& word) { return word[0] <= '9'; };
  const std::size_t count = words.size();
  if (profile.empty() && count > 2 && words[count - 2].size() == 1 &&
      starts_with_digit(words[count - 2]) && starts_with_digit(words.back())) {
    profile = {"mig", words[count - 2], words.back()};
  }
  return profile;
}

}  // namespace

std::string soc_version_of(const Gpu& gpu) {
  std::vector<std::string> words = words_of_name(gpu.name);
  if (gpu.api == GpuApi::OpenCl) {
    words.insert(words.begin(), "opencl");
    return fmt::format("{}", fmt::join(words, "-"));
  }
  const std::vector<std::string> profile = take_mig_profile(words);
  std::string name = "nvidia-";
  bool numbered = false;
  for (const std::string& word : words) {
    // After the model number, only these words denote a different chip.
    const bool other_chip = word == "ti" || word == "super" || word == "laptop";
    if (word != "nvidia" && (!numbered || other_chip)) name += word + "-";
    numbered = numbered || word.find_first_of("0123456789") != std::string::npos;
  }
  for (const std::string& word : profile) name += word + "-";
  return fmt::format("{}sm{}", name, gpu.compute_capability);
}

std::optional<Chip> known_gpu(std::string_view soc_version) {
  struct Row {
    const char* name;
    int compute_capability;
    std::int64_t multiprocessors, shared_kb, l2_mb;
  };
  for (const Row& row : {Row{"NVIDIA A100", 80, 108, 164, 40}, {"NVIDIA H100", 90, 132, 228, 50}}) {
    const Gpu gpu{.name = row.name,
                  .compute_capability = row.compute_capability,
                  .multiprocessors = row.multiprocessors,
                  .shared_bytes_per_block = (row.shared_kb - 1) << 10,
                  .shared_bytes_per_multiprocessor = row.shared_kb << 10,
                  .memory_bytes = std::int64_t{80} << 30};
    if (soc_version_of(gpu) == soc_version) {
      return Chip{.soc_version = std::string{soc_version}, .l2_bytes = row.l2_mb << 20, .gpu = gpu};
    }
  }
  return std::nullopt;
}

}  // namespace aoe::target
