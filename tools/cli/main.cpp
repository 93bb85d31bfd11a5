#include "tools/cli/main.h"

#include <fmt/format.h>

#include <exception>
#include <iostream>
#include <stdexcept>

#include "compiler/toolchain/scratch_folder.h"
#include "support/signals.h"
#include "target/affinity.h"
#include "tools/cli/parser/parse.h"
#include "tools/cli/print.h"
#include "tuner/measure/worker.h"
#include "tuner/user/kernel_worker.h"

namespace aoe::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

/// Each of the two programs also serves as its own measuring worker.
int exit_status_of(const char* program, int (*parse)(int, char**), int argc, char** argv) {
  const auto failure = [&](const char* message, int status) {
    print_error(fmt::format("{}: {}\n", program, message));
    return status;
  };
  try {
    if (argc == 2 && std::string_view(argv[1]) == tuner::kWorkerArgument) {
      tuner::serve_measurements(std::cin, std::cout);
      return 0;
    }
    if (argc == 2 && std::string_view(argv[1]) == tuner::kKernelWorkerArgument) {
      tuner::serve_kernels();
      return 0;
    }
    prepare_output();
    target::job_cores().apply();
    support::remove_abandoned_folders(toolchain::scratch_parent());
    const int status = parse(argc, argv);
    if (status != support::kInterruptedStatus) check_printed();
    return status;
  } catch (const support::Interrupted& error) {
    return failure(error.what(), support::kInterruptedStatus);
  } catch (const std::invalid_argument& error) {
    return failure(error.what(), kBadUsage);
  } catch (const std::bad_alloc&) {
    return failure("out of memory.", kFailed);
  } catch (const std::exception& error) {
    return failure(error.what(), kFailed);
  }
}

}  // namespace

int aoe_main(int argc, char** argv) { return exit_status_of("aoe", parse_for_aoe, argc, argv); }
int atc_main(int argc, char** argv) { return exit_status_of("atc", parse_for_atc, argc, argv); }

}  // namespace aoe::cli
