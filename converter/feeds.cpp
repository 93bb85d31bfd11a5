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
#include "runtime/host/cast.h"
#include "support/deadline.h"

namespace aoe::converter {
namespace {

using runtime::Array;
using runtime::Port;

Array array_of(const host::Value& value) {
  return {std::string(runtime::find_element_type(value.type)->name),
          value.shape,
          {value.data.get(), value.data.get() + value.bytes()}};
}

/// `values` are of the dtype `from`.
template <class Value>
Array cast_for(const Port& port, std::vector<Value> values, std::string_view from) {
  return array_of(host::cast(runtime::borrow(from, port.shape, values.data()),
                             runtime::find_element_type(port.dtype)->onnx_type));
}

/// The inputs of a specialisation at its typical sizes.
std::vector<Port> typical_inputs(const runtime::om::Specialisation& one) {
  std::vector<Port> ports = one.inputs;
  if (!one.interpreted) return ports;
  graph::Dims sizes;
  for (const runtime::om::Symbol& symbol : one.interpreted->symbols)
    sizes.push_back(symbol.typical);
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const std::optional<graph::Extents>& shape = one.interpreted->input_shapes[i];
    if (!shape) {
      throw std::invalid_argument(fmt::format(
          "the input \"{}\" may have any shape, so give it values: --input or --samples.",
          ports[i].name));
    }
    ports[i].shape = evaluate_all(*shape, sizes);
  }
  return ports;
}

Array random_for(const Port& port, std::mt19937_64& random) {
  const auto count = static_cast<std::size_t>(port.elements());
  const bool mask = boost::icontains(port.name, "mask");
  if (!mask && port.dtype.find("float") != std::string::npos) {
    std::vector<float> values(count);
    std::ranges::generate(values, [&, normal = std::normal_distribution<float>()]() mutable {
      return normal(random);
    });
    return cast_for(port, std::move(values), "float32");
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
  return cast_for(port, std::move(values), "int64");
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

std::vector<void*> buffers_of(std::vector<Array>& arrays) {
  std::vector<void*> buffers;
  buffers.reserve(arrays.size());
  for (Array& array : arrays) buffers.push_back(array.data.data());
  return buffers;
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
    for (const Port& port : typical_inputs(all[i])) feed.inputs.push_back(random_for(port, random));
  }
  return feeds;
}

std::vector<Feed> sample_feeds(const runtime::Session& session, const std::string& folder) {
  InputPorts ports;
  for (const auto& one : session.contents().specialisations) ports.push_back(one.inputs);
  std::vector<Feed> feeds;
  for (const std::filesystem::path& file : list_samples(folder)) {
    Sample sample = read_sample(file, ports);
    feeds.push_back({sample.specialisation, std::move(sample.inputs), {}, file});
  }
  std::ranges::stable_sort(feeds, {}, &Feed::specialisation);
  return feeds;
}

std::vector<host::Value> borrow_arrays(std::vector<Array>& arrays) {
  std::vector<host::Value> values;
  values.reserve(arrays.size());
  for (Array& array : arrays)
    values.push_back(runtime::borrow(array.dtype, array.shape, array.data.data()));
  return values;
}

std::vector<Port> ports_with(std::vector<Port> ports, const std::vector<Array>& arrays) {
  for (std::size_t i = 0; i < ports.size(); ++i)
    ports[i] = {ports[i].name, ports[i].dtype, arrays[i].shape};
  return ports;
}

void run_feed(const runtime::Session& session, Feed& feed) {
  try {
    feed.outputs.clear();
    for (const host::Value& output :
         session.run(feed.specialisation, borrow_arrays(feed.inputs), nullptr))
      feed.outputs.push_back(array_of(output));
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
    const std::vector<host::Value> values = borrow_arrays(feed.inputs);
    const double start_s = support::now_s();
    if (session.contents().specialisations[feed.specialisation].interpreted) {
      std::ignore = session.run(feed.specialisation, values, nullptr);
    } else {
      session.run(feed.specialisation, inputs, outputs);
    }
    times_ms.push_back((support::now_s() - start_s) * 1e3);
  } while (std::ssize(times_ms) < loop.value_or(kMostRuns) && (loop || support::now_s() < end_s));
  std::ranges::sort(times_ms);
  return times_ms;
}

std::string shapes_in_words(const std::vector<Port>& ports) {
  std::vector<std::string> words;
  words.reserve(ports.size());
  for (const Port& port : ports) words.push_back(port.name + ' ' + port.shape_text());
  return words.empty() ? "no inputs" : fmt::format("{}", fmt::join(words, ", "));
}

}  // namespace aoe::converter
