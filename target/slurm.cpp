#include "target/slurm.h"

#include <charconv>
#include <cstdlib>
#include <cstring>

namespace aoe::target {
namespace {

std::optional<int> slurm_number(const char* name) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  if (text == nullptr) return std::nullopt;
  int number = 0;
  const auto [end, error] = std::from_chars(text, text + std::strlen(text), number);
  if (error != std::errc{} || *end != '\0' || number < 1) return std::nullopt;
  return number;
}

}  // namespace

std::optional<int> slurm_cores() {
  const auto asked_for = slurm_number("SLURM_CPUS_PER_TASK");
  return asked_for ? asked_for : slurm_number("SLURM_CPUS_ON_NODE");
}

}  // namespace aoe::target
