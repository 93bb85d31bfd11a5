#include "runtime/profile.h"

#include <utility>

namespace aoe::runtime {
namespace {

thread_local Profile* active_profile = nullptr;

}  // namespace

Profile::Profile() : outer_(std::exchange(active_profile, this)) {}

Profile::~Profile() { active_profile = outer_; }

Profile* Profile::active() { return active_profile; }

}  // namespace aoe::runtime
