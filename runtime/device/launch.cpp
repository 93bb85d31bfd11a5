#include "runtime/device/launch.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <sstream>
#include <stdexcept>

namespace aoe::runtime {
namespace {

[[noreturn]] void refuse_image(std::string_view why) {
  throw std::runtime_error(fmt::format("this is not a kernel for a GPU: {}", why));
}

/// Takes the first line off `rest`, and gives it without its comment mark.
std::istringstream next_comment(std::string_view& rest) {
  const std::size_t end = rest.find('\n');
  if (!rest.starts_with("//") || end == std::string_view::npos) {
    refuse_image("its launch header is missing or truncated");
  }
  std::istringstream line{std::string{rest.substr(2, end - 2)}};
  line.imbue(std::locale::classic());
  rest.remove_prefix(end + 1);
  return line;
}

std::int64_t read_count(std::istream& line, std::int64_t least, std::int64_t most) {
  std::int64_t value = -1;
  if (!(line >> value) || value < least || value > most) refuse_image("its launch is damaged");
  return value;
}

std::int64_t read_bytes(std::istream& line) { return read_count(line, 0, std::int64_t{1} << 48); }

/// Whether the next word is `yes`, and not `no`.
bool read_choice(std::istream& line, std::string_view yes, std::string_view no) {
  std::string word;
  line >> word;
  if (word != yes && word != no) refuse_image("its launch is damaged");
  return word == yes;
}

}  // namespace

std::string launch_text(const Launch& launch) {
  std::string text =
      fmt::format("// aoe-launch {} {} {}\n// scratch {} {}\n// scalars {}\n", kLaunchVersion,
                  launch.api == target::GpuApi::Cuda ? "cuda" : "opencl", launch.compute_capability,
                  launch.prepared_bytes, launch.shared_bytes, launch.scalars);
  for (const Launch::Buffer& buffer : launch.buffers) {
    text += fmt::format("// buffer {} {} {}\n", buffer.bytes, buffer.alignment,
                        buffer.written ? "out" : "in");
  }
  for (const Launch::Stage& stage : launch.stages) {
    text += fmt::format("// stage {} {} {} {} {}\n", stage.name, stage.blocks, stage.threads,
                        stage.block_bytes, stage.preparing ? "once" : "always");
  }
  return text + "// end\n";
}

Image read_image(std::string_view bytes) {
  constexpr std::int64_t kMost = std::numeric_limits<int>::max();
  while (!bytes.starts_with("// aoe-launch ")) {
    if (bytes.starts_with('\n')) {
      bytes.remove_prefix(1);
    } else {
      next_comment(bytes);
    }
  }
  Launch launch;
  for (std::string word; word != "end";) {
    std::istringstream line = next_comment(bytes);
    line >> word;
    if (word == "aoe-launch") {
      if (read_count(line, 1, kMost) > kLaunchVersion) refuse_image("a later release made it");
      launch.api =
          read_choice(line, "cuda", "opencl") ? target::GpuApi::Cuda : target::GpuApi::OpenCl;
      launch.compute_capability = static_cast<int>(read_count(line, 0, kMost));
    } else if (word == "scratch") {
      launch.prepared_bytes = read_bytes(line);
      launch.shared_bytes = read_bytes(line);
    } else if (word == "scalars") {
      launch.scalars = read_count(line, 0, kMost);
    } else if (word == "buffer") {
      launch.buffers.push_back({read_bytes(line), read_count(line, 1, kDeviceAlignment),
                                read_choice(line, "out", "in")});
    } else if (word == "stage") {
      std::string name;
      line >> name;
      launch.stages.push_back({name, read_count(line, 1, kMost), read_count(line, 1, kMost),
                               read_count(line, 0, kMost), read_choice(line, "once", "always")});
    } else if (word != "end") {
      refuse_image("its launch is damaged");
    }
  }
  return {std::move(launch), bytes};
}

}  // namespace aoe::runtime
