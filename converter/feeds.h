// Runs a converted model on the user's files or on random inputs, for `aoe run` and `aoe test`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/npy.h"
#include "runtime/session/session.h"

namespace aoe::converter {

/// The buffers for runs of one specialisation, in the model's order.
struct Feed {
  std::size_t specialisation = 0;
  std::vector<runtime::Array> inputs;
  std::vector<runtime::Array> outputs;
  std::filesystem::path sample;  ///< The .npz file that it is from, if any.
};

/// Returns one feed from `files`, such as "a.npy,b.npy" or "mask=b.npy,ids=a.npy". Without files,
/// returns a random feed for each specialisation, at the typical sizes: floats are normal and
/// indices are in range. Masks and other integers are 1, except in the last quarter of the last
/// axis, which imitates padding.
std::vector<Feed> make_feeds(const runtime::Session& session,
                             const std::optional<std::string>& files, std::uint64_t seed);

/// Returns a feed for each file of a `--samples` folder, ordered by specialisation and then by
/// name.
std::vector<Feed> sample_feeds(const runtime::Session& session, const std::string& folder);

/// The arrays as tensors, which share their memory.
std::vector<host::Value> borrow_arrays(std::vector<runtime::Array>& arrays);
/// The ports, with the shapes of these arrays.
std::vector<runtime::Port> ports_with(std::vector<runtime::Port> ports,
                                      const std::vector<runtime::Array>& arrays);
/// Runs the inputs, and sets the outputs. An error names the sample.
void run_feed(const runtime::Session& session, Feed& feed);

/// Runs each feed once, and then times runs that take them in turn. Returns the milliseconds of
/// each, sorted. Without `loop`, it runs for about a second.
std::vector<double> time_runs(const runtime::Session& session, std::span<Feed> feeds,
                              std::optional<int> loop);

/// "x [1,3,224,224], mask [1,128]"
std::string shapes_in_words(const std::vector<runtime::Port>& ports);

}  // namespace aoe::converter
