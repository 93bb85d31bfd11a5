// Checking and writing the files that a user names as a command's outputs.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace aoe::support {

/// Finds out before a long run whether its result can be written. It creates missing folders, and
/// throws `std::invalid_argument` with a message that begins with `what`.
void check_writable(const std::filesystem::path& file, const std::string& what);
/// The same for a file that is written as an `AtomicFile`, which needs a writable folder.
void check_replaceable(const std::filesystem::path& file, const std::string& what);

/// Throws `std::runtime_error`, with the cause.
void write_bytes(const std::filesystem::path& file, std::string_view bytes);
/// The same for JSON or HTML. Control characters are escaped, as the file may be shown with `cat`.
void write_text(const std::filesystem::path& file, std::string_view text);

/// The local time and the process's id, which make an output's name unique: "20260131120000_4242".
std::string unique_suffix();

}  // namespace aoe::support
