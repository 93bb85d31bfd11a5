#include "tools/cli/model_commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <span>
#include <stdexcept>

#include "converter/golden.h"
#include "converter/layer_profile.h"
#include "support/atomic_file.h"
#include "support/deadline.h"
#include "support/output_file.h"
#include "tools/cli/flag_values.h"
#include "tools/cli/print.h"

namespace aoe::cli {
namespace {

namespace fs = std::filesystem;
using converter::Feed;
using converter::shapes_in_words;
using runtime::Port;
using runtime::Session;
using support::now_s;

Session open_session(const SessionFlags& flags) {
  if (flags.model.value_or("").empty()) {
    throw std::invalid_argument("--model is required. Give it an .om file that atc wrote.");
  }
  return Session(flags.model.value_or(""), integer("--threads", flags.threads, 1).value_or(0),
                 integer("--device", flags.device, 0));
}

std::vector<Feed> feeds_for(const Session& session, const SessionFlags& flags) {
  if (flags.samples && flags.input)
    throw std::invalid_argument("give --input or --samples, not both.");
  if (flags.samples == "") reject("--samples", "", "a folder");
  if (flags.samples) return converter::sample_feeds(session, *flags.samples);
  return converter::make_feeds(session, flags.input,
                               integer<std::uint64_t>("--seed", flags.seed, 0).value_or(0));
}

std::string time_summary(const std::vector<double>& sorted_ms) {
  const std::size_t count = sorted_ms.size();
  const int digits = sorted_ms.front() < 0.1 ? 4 : 3;
  return fmt::format(
      "{1} run{2}: min {3:.{0}f} ms, median {4:.{0}f} ms, p99 {5:.{0}f} ms, throughput {6:.1f} "
      "runs/s",
      digits, count, count == 1 ? "" : "s", sorted_ms.front(),
      (sorted_ms[(count - 1) / 2] + sorted_ms[count / 2]) / 2, sorted_ms[(count * 99 - 1) / 100],
      1e3 * static_cast<double>(count) / std::accumulate(sorted_ms.begin(), sorted_ms.end(), 0.0));
}

void print_profile(const converter::LayerProfile& profile) {
  using converter::LayerTime;
  std::map<std::string, LayerTime> by_op;
  double total_ms = 0;
  for (const LayerTime& layer : profile.layers) {
    LayerTime& sum = by_op.try_emplace(layer.note.op, LayerTime{{layer.note.op}}).first->second;
    sum.calls += layer.calls;
    sum.ms += layer.ms;
    total_ms += layer.ms;
  }
  const auto table = [&](const char* kind, const std::vector<LayerTime>& rows, std::size_t most) {
    const bool layers = &rows == &profile.layers;
    print("\n{:>10} {:>6} {:>6}  {}\n", "ms", "share", "calls", kind);
    LayerTime rest;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const LayerTime& row = rows[i];
      if (i < most) {
        print("{:10.3f} {:5.1f}% {:6}  {}\n", row.ms, 100 * row.ms / total_ms, row.calls,
              layers ? row.name() + "  " + row.note.description : row.note.op);
      } else {
        rest.ms += row.ms;
        rest.calls += row.calls;
      }
    }
    if (rows.size() <= most) return;
    print("{:10.3f} {:5.1f}% {:6}  {} more\n", rest.ms, 100 * rest.ms / total_ms, rest.calls,
          rows.size() - most);
  };
  std::vector<LayerTime> operators;
  operators.reserve(by_op.size());
  for (const auto& [op, sum] : by_op) operators.push_back(sum);
  std::ranges::stable_sort(operators, std::greater{}, &LayerTime::ms);
  print("\nProfile of {}: {:.3f} ms in {} layers\n", profile.title, total_ms,
        profile.layers.size());
  table("operator", operators, 15);
  table("layer", profile.layers, 30);
}

void profile_feeds(const Session& session, std::span<Feed> feeds, std::optional<int> loop,
                   const std::string& trace_file) {
  std::vector<converter::LayerProfile> profiles;
  for (Feed& feed : feeds)
    print_profile(profiles.emplace_back(converter::profile_layers(session, feed, loop)));
  if (trace_file.empty()) return print("\n--profile TRACE.json also writes every layer.\n");
  support::write_text(trace_file, converter::chrome_trace(profiles));
  print("\nWrote {}. Open it in Perfetto, or at chrome://tracing.\n", trace_file);
}

/// An output's name may be anything, such as "/head/Gemm:0" or "../x".
std::vector<fs::path> output_files(const fs::path& folder, const std::vector<Port>& ports) {
  constexpr std::size_t kLongestName = 120;
  // A name that needs no change keeps its file, whatever the other outputs are called.
  std::set<std::string> taken;
  for (const Port& port : ports) taken.insert(port.name);
  std::set<std::string> used;
  std::vector<fs::path> files;
  for (const Port& port : ports) {
    std::string name = support::safe_file_name(port.name, kLongestName);
    while (used.contains(name) || (name != port.name && taken.contains(name))) {
      name += fmt::format("-{}", files.size());
    }
    used.insert(name);
    files.push_back(folder / (name + ".npy"));
    support::check_replaceable(files.back(), "--output " + folder.string());
  }
  return files;
}

void write_outputs(const Feed& feed, const std::vector<fs::path>& files,
                   const std::vector<Port>& ports) {
  for (std::size_t i = 0; i < files.size(); ++i) {
    const runtime::Array& array = feed.outputs[i];
    support::AtomicFile file(files[i]);
    file.append(to_npy(array));
    file.commit();
    const std::string& name = ports[i].name;
    print("Wrote {}: {}{}\n", files[i].string(), runtime::bracketed(array.shape),
          files[i].stem() == name ? "" : fmt::format(", the output \"{}\"", name));
  }
}

/// Prints the output's line, and returns whether it passes.
bool print_verdict(const Port& port, const converter::OutputError& error) {
  print("  {} {} {}: {}, {} the threshold of {:.1e}{}\n", port.name, port.dtype,
        runtime::bracketed(port.shape),
        std::isfinite(error.relative_error)
            ? fmt::format("relative error {:.1e}", error.relative_error)
            : "an integer, a NaN or an infinity differs",
        error.passes() ? "within" : "PAST", error.threshold,
        error.allows_for_quantization ? ", which allows for the model's quantisation noise" : "");
  return error.passes();
}

/// These two print a line for each output, and return how many are past the threshold.
int compare_each(const Session& session, std::span<Feed> feeds, const fs::path& golden,
                 std::optional<double> threshold) {
  int failed = 0;
  for (Feed& feed : feeds) {
    const auto errors = converter::compare_with_golden(session, feed, golden, threshold);
    const auto& one = session.contents().specialisations[feed.specialisation];
    print("{}{}\n", feed.sample.empty() ? "" : feed.sample.filename().string() + ": ",
          shapes_in_words(converter::ports_with(one.inputs, feed.inputs)));
    const std::vector<Port> outputs = converter::ports_with(one.outputs, feed.outputs);
    for (std::size_t i = 0; i < errors.size(); ++i)
      failed += int{!print_verdict(outputs[i], errors[i])};
  }
  return failed;
}

int compare_together(const Session& session, std::span<Feed> feeds, const fs::path& golden,
                     const runtime::om::ReducedPrecision& precision) {
  const std::vector<Port>& ports =
      session.contents().specialisations[feeds.front().specialisation].outputs;
  print("It was converted with --precision_mode {}{}. The error over {} run{}:\n", precision.mode,
        precision.max_error ? fmt::format(" --max_error {}", *precision.max_error) : "",
        feeds.size(), feeds.size() == 1 ? "" : "s");
  std::vector<std::vector<converter::OutputError>> runs(ports.size());
  for (Feed& feed : feeds) {
    const auto errors = converter::compare_with_golden(session, feed, golden, std::nullopt);
    for (std::size_t i = 0; i < errors.size(); ++i) runs[i].push_back(errors[i]);
  }
  int failed = 0;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const Port& port = ports[i];
    if (port.dtype.find("float") != std::string::npos) {
      failed += int{!print_verdict(port, converter::error_over_runs(runs[i], precision))};
    } else {
      print("  {} {} {}: not compared, as rounding may change an integer\n", port.name, port.dtype,
            runtime::bracketed(port.shape));
    }
  }
  return failed;
}

}  // namespace

int run_model(const SessionFlags& flags) {
  const std::optional<int> loop = integer("--loop", flags.loop, 1);
  if (flags.output == "") reject("--output", "", "a folder");
  if (!flags.profile.value_or("").empty())
    support::check_writable(*flags.profile, "--profile " + *flags.profile);
  const double start_s = now_s();
  const Session session = open_session(flags);
  const double load_ms = (now_s() - start_s) * 1e3;
  std::vector<Feed> feeds = feeds_for(session, flags);
  const auto& all = session.contents().specialisations;
  if (flags.output && !flags.samples && feeds.size() > 1) {
    throw std::invalid_argument(
        "the model has several specialisations, so --output needs --input to choose one.");
  }
  std::vector<std::vector<fs::path>> files;
  for (std::size_t i = 0; flags.output && i < feeds.size(); ++i) {
    const fs::path folder =
        flags.samples ? *flags.output / feeds[i].sample.stem() : fs::path(*flags.output);
    files.push_back(output_files(folder, all[0].outputs));
  }

  const std::string where = session.chip().gpu ? session.chip().soc_version
                                               : fmt::format("{} thread{}", session.threads(),
                                                             session.threads() == 1 ? "" : "s");
  print(fmt::format(
      "Loaded in {:.1f} ms. Running on {}, with {}.\n", load_ms, where,
      flags.samples ? "the samples in " + *flags.samples : flags.input.value_or("random inputs")));
  for (auto first = feeds.begin(); first != feeds.end();) {
    const auto end =
        std::ranges::upper_bound(feeds, first->specialisation, {}, &Feed::specialisation);
    const std::vector<Port>& ports = all[first->specialisation].inputs;
    print("{}\n  {}\n",
          shapes_in_words(end - first > 1 ? ports : converter::ports_with(ports, first->inputs)),
          time_summary(converter::time_runs(session, {first, end}, loop)));
    first = end;
  }
  if (flags.profile) profile_feeds(session, feeds, loop, *flags.profile);
  for (std::size_t i = 0; i < files.size(); ++i) write_outputs(feeds[i], files[i], all[0].outputs);
  return 0;
}

int test_model(const SessionFlags& flags) {
  const std::optional<double> threshold =
      flags.threshold == "0"
          ? 0
          : quantity("--threshold", flags.threshold, "a relative error such as 1e-4", {{"", 1}});
  const std::string golden = flags.golden.value_or("");
  if (golden.empty()) {
    throw std::invalid_argument("--golden is required. Give it the ONNX model that was converted.");
  }
  const Session session = open_session(flags);
  const auto precision = threshold ? std::nullopt : session.contents().precision;
  if (precision && precision->max_error && !flags.samples && !flags.input) {
    throw std::invalid_argument(
        "this model's precision was chosen for real inputs, and random ones would not show "
        "whether it is right. Give --samples or --input, or else a --threshold.");
  }
  std::vector<Feed> feeds = feeds_for(session, flags);
  const int failed = precision ? compare_together(session, feeds, golden, *precision)
                               : compare_each(session, feeds, golden, threshold);
  print(failed == 0 ? "Passed: it matches the float64 reference.\n"
                    : fmt::format("Failed: {} output{} past the threshold.\n", failed,
                                  failed == 1 ? " is" : "s are"));
  return failed == 0 ? 0 : 1;
}

}  // namespace aoe::cli
