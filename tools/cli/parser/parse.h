// Parses a command line, and runs the command that it names. Only this folder includes CLI11.
#pragma once

namespace aoe::cli {

// Both return the exit status, and throw `std::invalid_argument` for bad usage.
int parse_for_aoe(int argc, char** argv);
int parse_for_atc(int argc, char** argv);

}  // namespace aoe::cli
