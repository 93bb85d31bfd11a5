// The part of an .om file's table that describes an interpreted model.
#pragma once

#include "runtime/om/interpreted.h"
#include "runtime/om/table_parts.h"

namespace aoe::runtime::om {

Json encode_interpreted(const Interpreted& model, BlobLayout& blobs);
/// Also checks that every slot, symbol, region and extent that it refers to exists.
Interpreted decode_interpreted(const Json& json, const Container& container);
/// For users: the open sizes, and the number of regions and host operators.
Json summarise_interpreted(const Interpreted& model);

}  // namespace aoe::runtime::om
