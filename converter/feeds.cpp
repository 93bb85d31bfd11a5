#include "converter/feeds.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <cstring>
#include <random>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "converter/samples.h"
#include "graph/reference/reference.h"
#include "support/deadline.h"

namespace aoe::converter {
namespace {

using runtime::Array;
using runtime::Port;

/// `values` are of the dtype `from`.
template <class Value>
Array cast_for(const Port& port, const std::vector<Value>& values, graph::DType from) {
  Array array{port.dtype, port.shape, std::vector<char>(static_cast<std::size_t>(port.bytes()))};
  if (values.empty()) return array;
  const graph::TensorType flat =
      graph::contiguous({std::ssize(values)}, graph::parse_dtype(port.dtype).value());
  graph::Graph cast;
  const graph::ValueId source = cast.input(graph::contiguous(flat.shape, from));
  cast.output(cast.add(graph::Opcode::Copy, {source}, {}, {flat})[0], flat.strides);
  const void* address = values.data();
  std::memcpy(array.data.data(), graph::evaluate(cast, {&address, 1})[0].data(), array.data.size());
  return array;
}

Array random_for(const Port& port, std::mt19937_64& random) {
  const auto count = static_cast<std::size_t>(port.elements());
  const bool mask = boost::icontains(port.name, "mask");
  if (!mask && port.dtype.find("float") != std::string::npos) {
    std::vector<float> values(count);
    std::ranges::generate(values, [&, normal = std::normal_distribution<float>()]() mutable {
      return normal(random);
    });
    return cast_for(port, values, graph::DType::Float32);
  }
  std::int64_t limit = mask ? 0 : port.rows;
  if (!mask && port.dtype.ends_with("int8")) {
    limit = std::min<std::int64_t>(limit > 0 ? limit : 256, port.dtype == "int8" ? 128 : 256);
  }
  const auto width = static_cast<std::size_t>(port.shape.empty() ? 1 : port.shape.back());
  std::vector<std::int64_t> values(count);
  for (std::size_t i = 0; i < count; ++i) {
    values[i] = limit > 0 ? std::uniform_int_distribution<std::int64_t>(0, limit - 1)(random)
                          : std::int64_t{i % width < width - width / 4};
  }
  return cast_for(port, values, graph::DType::Int64);
}

Feed read_feed(const runtime::Session& session, const std::string& files) {
  const std::vector<Port>& ports = session.contents().specialisations.front().inputs;
  std::vector<std::string> entries;
  std::istringstream list(files);
  // A path that has a comma in it is one file.
  const char separator = std::filesystem::exists(files) ? '\0' : ',';
  for (std::string entry; std::getline(list, entry, separator);) entries.push_back(entry);
  if (entries.size() != ports.size()) {
    throw std::invalid_argument(fmt::format("--input has {} file{}, and the model takes {}: {}.",
                                            entries.size(), entries.size() == 1 ? "" : "s",
                                            ports.size(), shapes_in_words(ports)));
  }
  Feed feed{.inputs = std::vector<Array>(ports.size())};
  std::vector<std::size_t> positions;
  for (const std::string& entry : entries) {
    const std::size_t equals = entry.find('=');
    const bool named = equals != std::string::npos && !std::filesystem::exists(entry);
    positions.push_back(named ? session.input_position(entry.substr(0, equals)) : positions.size());
    feed.inputs[positions.back()] = runtime::read_npy(named ? entry.substr(equals + 1) : entry);
  }
  std::vector<runtime::InputSpec> given;
  given.reserve(positions.size());
  for (const std::size_t at : positions) {
    given.push_back({ports[at].name, feed.inputs[at].dtype, feed.inputs[at].shape});
  }
  feed.specialisation = session.select(given);
  return feed;
}

void add_outputs(const runtime::Session& session, Feed& feed) {
  for (const Port& port : session.contents().specialisations[feed.specialisation].outputs) {
    feed.outputs.push_back(
        {port.dtype, port.shape, std::vector<char>(static_cast<std::size_t>(port.bytes()))});
  }
}

}  // namespace

std::vector<Feed> make_feeds(const runtime::Session& session,
                             const std::optional<std::string>& files, std::uint64_t seed) {
  const auto& all = session.contents().specialisations;
  std::vector<Feed> feeds;
  if (files) feeds.push_back(read_feed(session, *files));
  std::mt19937_64 random(seed);
  for (std::size_t i = 0; !files && i < all.size(); ++i) {
    Feed& feed = feeds.emplace_back(Feed{i});
    for (const Port& port : all[i].inputs) feed.inputs.push_back(random_for(port, random));
  }
  for (Feed& feed : feeds) add_outputs(session, feed);
  return feeds;
}

std::vector<Feed> sample_feeds(const runtime::Session& session, const std::string& folder) {
  InputPorts ports;
  for (const auto& one : session.contents().specialisations) ports.push_back(one.inputs);
  std::vector<Feed> feeds;
  for (const std::filesystem::path& file : list_samples(folder)) {
    Sample sample = read_sample(file, ports);
    feeds.push_back({sample.specialisation, std::move(sample.inputs), {}, file});
    add_outputs(session, feeds.back());
  }
  std::ranges::stable_sort(feeds, {}, &Feed::specialisation);
  return feeds;
}

std::vector<void*> buffers_of(std::vector<Array>& arrays) {
  std::vector<void*> buffers;
  buffers.reserve(arrays.size());
  for (Array& array : arrays) buffers.push_back(array.data.data());
  return buffers;
}

void run_feed(const runtime::Session& session, Feed& feed) {
  try {
    session.run(feed.specialisation, buffers_of(feed.inputs), buffers_of(feed.outputs));
  } catch (const std::invalid_argument& cause) {
    if (feed.sample.empty()) throw;
    throw std::invalid_argument(
        fmt::format("the sample {}: {}", feed.sample.string(), cause.what()));
  }
}

std::vector<double> time_runs(const runtime::Session& session, std::span<Feed> feeds,
                              std::optional<int> loop) {
  constexpr int kMostRuns = 10'000;
  for (Feed& feed : feeds) run_feed(session, feed);  // Warms up threads and memory.
  std::vector<double> times_ms;
  const double end_s = support::now_s() + 1;
  do {  // NOLINT(cppcoreguidelines-avoid-do-while)
    Feed& feed = feeds[times_ms.size() % feeds.size()];
    const std::vector<void*> inputs = buffers_of(feed.inputs);
    const std::vector<void*> outputs = buffers_of(feed.outputs);
    const double start_s = support::now_s();
    session.run(feed.specialisation, inputs, outputs);
    times_ms.push_back((support::now_s() - start_s) * 1e3);
  } while (std::ssize(times_ms) < loop.value_or(kMostRuns) && (loop || support::now_s() < end_s));
  std::ranges::sort(times_ms);
  return times_ms;
}

std::string shapes_in_words(const std::vector<Port>& ports) {
  std::vector<std::string> words;
  words.reserve(ports.size());
  for (const Port& port : ports) words.push_back(port.name + ' ' + runtime::bracketed(port.shape));
  return words.empty() ? "no inputs" : fmt::format("{}", fmt::join(words, ", "));
}

}  // namespace aoe::converter
