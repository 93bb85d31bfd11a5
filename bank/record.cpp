#include "bank/record.h"

namespace aoe::bank {

std::string_view name_of(SearchState state) {
  if (state == SearchState::Interrupted) return "interrupted";
  return state == SearchState::CutShort ? "cut_short" : "finished";
}

}  // namespace aoe::bank
