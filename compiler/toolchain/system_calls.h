// The numbers of Linux's newer system calls, which the headers of an older C library lack. They are
// the same on every architecture, and an older kernel answers with ENOSYS.
#pragma once

namespace aoe::toolchain {

inline constexpr long kPidfdOpen = 434;
inline constexpr long kCloseRange = 436;

}  // namespace aoe::toolchain
