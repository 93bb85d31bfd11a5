// Making text from files, paths and other people safe for a terminal, a file name or a report.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace aoe::support {

/// Writes control characters (C0, DEL and C1) and bidirectional controls as `\u001b`, and bytes
/// that are not UTF-8 as `\x9b`. Line feeds and tabs stay. Valid JSON keeps its meaning.
std::string escape_controls(std::string_view text);
/// The same for text that must stay on its line: line feeds and tabs are escaped too.
std::string escape_line(std::string_view text);

/// `name` as a file name of about `most_bytes` at most, which is neither hidden nor like a flag.
/// Letters of any script stay. Controls, and ASCII punctuation other than `-` and `.`, become `_`.
std::string safe_file_name(std::string_view name, std::size_t most_bytes);

/// Shortens each absolute path of this machine in `text` to its last component.
std::string without_folders(std::string_view text);

}  // namespace aoe::support
