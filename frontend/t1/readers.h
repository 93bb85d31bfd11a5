// The readers of a problem file's sections, which `read_problem_file` calls in this order.
#pragma once

#include <filesystem>
#include <string>

#include "frontend/t1/field.h"
#include "frontend/t1/problem_file.h"

namespace aoe::t1 {

void read_settings(const Field& root, ProblemFile& problem);
void read_space(const Field& root, const Sizes& overrides, ProblemFile& problem);
void read_commands(const Field& section, ProblemFile& problem);
void read_kernel(const Field& section, ProblemFile& problem);
/// Part of `read_kernel`. `names` are those of `Kernel::scope`.
void read_arguments(const Field& section, const Names& names, ProblemFile& problem);

// What they share.

TimeUnit read_time_unit(const Field& field);
/// Warns that the field has no effect.
void warn_of_unused(const Field& field, const std::string& instead, ProblemFile& problem);
/// Makes the file's contents part of the key, and returns them. `field` is what names it.
std::string add_source(const Field& field, const std::filesystem::path& file, ProblemFile& problem);

}  // namespace aoe::t1
