#include "tuner/user/kernel_arrays.h"

#include <fmt/format.h>

#include <map>
#include <utility>

#include "support/output_file.h"
#include "support/read_file.h"

namespace aoe::tuner {
namespace {

constexpr std::size_t kGuardBytes = 4096;
constexpr char kGuardByte = '\xa5';

std::filesystem::path array_file(const std::filesystem::path& folder, const char* role,
                                 std::size_t array) {
  return folder / fmt::format("{}-{}", role, array);
}

bool is_array(const t1::Argument& argument) { return argument.kind == t1::Argument::Kind::Array; }
bool is_output(const t1::Argument& argument) { return is_array(argument) && argument.written; }

}  // namespace

void write_kernel_arrays(const t1::ProblemFile& file, const std::filesystem::path& folder) {
  const std::vector<t1::Argument>& arguments = file.kernel.value().arguments;
  const t1::Value::List sizes = t1::values_of(file.space.sizes());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const t1::Argument& array = arguments[i];
    if (!is_array(array)) continue;
    std::string contents = make_contents(array, array.fill, sizes);
    if (array.written) contents.append(kGuardBytes, kGuardByte);
    support::write_bytes(array_file(folder, "contents", i), contents);
    if (!array.reference) continue;
    support::write_bytes(array_file(folder, "expected", i),
                         make_contents(array, *array.reference, sizes));
  }
}

KernelArrays::KernelArrays(const t1::Kernel& kernel, std::filesystem::path folder)
    : arguments_(kernel.arguments),
      folder_(std::move(folder)),
      expected_(arguments_.size()),
      changes_(arguments_.size(), true) {
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    contents_.push_back(support::read_file(array_file(folder_, "contents", i)));
  }
}

void KernelArrays::fill_all(KernelHost& host) const {
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    if (is_array(arguments_[i])) host.write(i, contents_[i]);
  }
}

void KernelArrays::fill_outputs(KernelHost& host) const {
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    if (is_output(arguments_[i])) host.write(i, contents_[i]);
  }
}

void KernelArrays::fill_changed(KernelHost& host) const {
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    if (is_output(arguments_[i]) && arguments_[i].read && changes_[i]) host.write(i, contents_[i]);
  }
}

bool KernelArrays::inputs_changed(KernelHost& host) const {
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    if (is_array(arguments_[i]) && !arguments_[i].written && host.read(i) != contents_[i])
      return true;
  }
  return false;
}

std::optional<std::string> KernelArrays::check(KernelHost& host) {
  std::map<std::size_t, std::string> first_results;
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    const t1::Argument& array = arguments_[i];
    if (!is_output(array)) continue;
    const std::string_view all = host.read(i);
    const std::string_view result = all.substr(0, static_cast<std::size_t>(array.bytes));
    if (all.find_first_not_of(kGuardByte, result.size()) != std::string_view::npos) {
      return fmt::format("it writes past the end of {}", array.name);
    }
    changes_[i] = array.read && all != contents_[i];
    if (!array.tolerance) continue;
    std::string& expected = expected_[i];
    if (expected.size() != result.size())
      expected = support::read_file(array_file(folder_, "expected", i));
    if (expected.size() != result.size()) {
      first_results[i] = result;
    } else if (const auto fault = find_difference(array.type, result, expected, *array.tolerance)) {
      return fmt::format("in {}, {}, compared with {}", array.name, *fault,
                         array.reference ? "its reference" : "the default tiling's");
    }
  }
  for (auto& [i, result] : first_results) {
    support::write_bytes(array_file(folder_, "expected", i), result);
    expected_[i] = std::move(result);
  }
  return std::nullopt;
}

}  // namespace aoe::tuner
