#include "tools/cli/parser/parse.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <sstream>
#include <stdexcept>

#include "tools/cli/examples.h"
#include "tools/cli/parser/options.h"
#include "tools/cli/parser/subcommands.h"
#include "tools/cli/print.h"
#include "tools/cli/unknown_flags.h"

namespace aoe::cli {
namespace {

using Words = std::vector<std::string>;

void add_examples(CLI::App& command, const std::string& typed) {
  command.footer(examples_of(typed));
  for (CLI::App* inner : command.get_subcommands({})) {
    add_examples(*inner, typed + ' ' + inner->get_name());
  }
}

/// Removes and returns the arguments after `--`, for the commands that pass them on unparsed.
Words take_passed_on(int& argc, char** argv) {
  const Words passing_on{"dump", "exec", "submit"};
  if (argc < 2 || std::ranges::count(passing_on, argv[1]) == 0) return {};
  char** const end = argv + argc;
  char** const mark = std::find(argv, end, std::string_view("--"));
  argc = static_cast<int>(mark - argv);
  return {std::min(mark + 1, end), end};
}

/// The flags and commands of the innermost command that was named.
std::vector<std::string> known_words(const CLI::App& app) {
  if (const auto named = app.get_subcommands(); !named.empty()) return known_words(*named.front());
  std::vector<std::string> words;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) words.push_back("--" + name);
  }
  for (const CLI::App* command : app.get_subcommands({})) words.push_back(command->get_name());
  return words;
}

/// The program and the subcommands that were named, such as "aoe bank list".
std::string typed_command(const CLI::App& app) {
  const auto named = app.get_subcommands();
  return named.empty() ? app.get_name() : app.get_name() + ' ' + typed_command(*named.front());
}

/// In reverse order, as CLI11 wants them. `--flag=` becomes the flag and an empty value, because
/// CLI11 would take the next argument as its value.
std::vector<std::string> arguments_of(int argc, char** argv) {
  std::vector<std::string> arguments;
  for (int i = argc - 1; i > 0; --i) {
    std::string argument = argv[i];
    if (argument.starts_with("--") && argument.find('=') == argument.size() - 1) {
      argument.pop_back();
      arguments.emplace_back();
    }
    arguments.push_back(argument);
  }
  return arguments;
}

[[noreturn]] void refuse_arguments(const CLI::App& app, const CLI::ParseError& error) {
  const std::vector<std::string> unknown = app.remaining(true);
  const std::string command = typed_command(app);
  throw std::invalid_argument(unknown.empty()
                                  ? fmt::format("{}. See {} --help.", error.what(), command)
                                  : explain_unknown(unknown.front(), known_words(app), command));
}

void for_each_option(CLI::App& app, const std::function<void(CLI::Option&)>& visit) {
  for (CLI::Option* option : app.get_options()) visit(*option);
  for (CLI::App* command : app.get_subcommands({})) for_each_option(*command, visit);
}

/// Parses, and refuses a flag that takes one value and was given two different ones.
void parse_arguments(CLI::App& app, int argc, char** argv) {
  for_each_option(app, [](CLI::Option& option) {
    if (option.nonpositional() && option.get_items_expected_max() == 1) option.take_last();
  });
  app.parse(arguments_of(argc, argv));
  for_each_option(app, [](const CLI::Option& option) {
    if (option.get_multi_option_policy() != CLI::MultiOptionPolicy::TakeLast) return;
    const std::vector<std::string>& values = option.results();
    const auto first = std::ranges::adjacent_find(values, std::not_equal_to{});
    if (first == values.end()) return;
    throw std::invalid_argument(fmt::format(R"({} is given twice, as "{}" and "{}". Give it once.)",
                                            option.get_name(), first[0], first[1]));
  });
}

/// For --help and --version.
int print_help_or_version(const CLI::App& app, const CLI::Success& request) {
  std::ostringstream answer;
  const int status = app.exit(request, answer);
  print(answer.str());
  return status;
}

}  // namespace

int parse_for_aoe(int argc, char** argv) {
  TuneFlags flags{.program = argv[0]};
  Action action = [&flags] { return run_tune(flags); };
  CLI::App app("Tunes a model's operators for this machine.", "aoe");
  app.set_version_flag("--version", "aoe " AOE_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(36);
  in_group(app, "For a model", [&] { add_models(app, flags); });
  add_tuning(app, flags);
  const Words passed_on = take_passed_on(argc, argv);
  add_subcommands(app, action, argv[0], passed_on);
  add_examples(app, "aoe");

  try {
    parse_arguments(app, argc, argv);
  } catch (const CLI::Success& done) {
    return print_help_or_version(app, done);
  } catch (const CLI::ParseError& error) {
    const std::vector<std::string> unknown = app.remaining(true);
    if (!unknown.empty() && !unknown.front().starts_with('-') &&
        (app.got_subcommand("dump") || app.got_subcommand("exec"))) {
      throw std::invalid_argument(
          fmt::format("put -- before the command to run, as in: -- {} ...", unknown.front()));
    }
    refuse_arguments(app, error);
  }
  if (!app.get_subcommands().empty() && !app.parse_order().empty()) {
    throw std::invalid_argument(fmt::format(
        "{} is a flag for tuning, and does not go before aoe {}.",
        app.parse_order().front()->get_name(), app.get_subcommands().front()->get_name()));
  }
  return action();
}

int parse_for_atc(int argc, char** argv) {
  AtcFlags flags{.shared = {.program = argv[0]}};
  CLI::App app("Converts a model to an .om file, with the bank's tilings.", "atc");
  app.set_version_flag("--version", "atc " AOE_VERSION);
  app.get_formatter()->column_width(36);
  add_conversion(app, flags);
  add_examples(app, "atc");
  try {
    parse_arguments(app, argc, argv);
  } catch (const CLI::Success& done) {
    return print_help_or_version(app, done);
  } catch (const CLI::ParseError& error) {
    refuse_arguments(app, error);
  }
  return run_atc(flags);
}

}  // namespace aoe::cli
