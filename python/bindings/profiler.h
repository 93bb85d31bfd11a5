// Shows kernels in `torch.profiler`. Everything here needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace aoe::python {

/// Whether a profiler is recording. It costs one lookup in a dict.
bool profiler_is_on();

/// An event that lasts as long as this object. `description` is that of a subgraph.
class ProfilerEvent {
 public:
  explicit ProfilerEvent(const std::string& description);
  ProfilerEvent(const ProfilerEvent&) = delete;
  ProfilerEvent& operator=(const ProfilerEvent&) = delete;
  ~ProfilerEvent();

 private:
  nanobind::object record_;
};

}  // namespace aoe::python
