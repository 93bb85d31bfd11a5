// Records how long each layer of a model takes.
#pragma once

#include <vector>

#include "runtime/program.h"

namespace aoe::runtime {

/// While one exists, each kernel and host operator that its thread runs on the CPU adds an event to
/// it. Steps that would run concurrently then run in turn.
class Profile {
 public:
  struct Event {
    const void* layer = nullptr;  ///< The same for each run of one step or operator.
    StepNote note;
    double start_s = 0;
    double end_s = 0;
  };

  Profile();
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  /// This thread's, or null.
  static Profile* active();

  std::vector<Event> events;

 private:
  Profile* outer_;
};

}  // namespace aoe::runtime
