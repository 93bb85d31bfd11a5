#include "bank/checksum.h"

#include <xxhash.h>

#include <bit>
#include <initializer_list>

namespace aoe::bank {
namespace {

std::uint32_t hash_fields(std::uint64_t seed, std::initializer_list<std::string_view> fields) {
  for (const std::string_view text : fields) {
    seed = XXH3_64bits_withSeed(text.data(), text.size(), seed);
  }
  return static_cast<std::uint32_t>(seed);
}

std::uint32_t hash_contents(const StoredRow& row) {
  // SQLite stores -0 as 0, and adding 0 does the same.
  return hash_fields(std::bit_cast<std::uint64_t>(row.gain_us_per_call + 0.0),
                     {row.body, row.accuracy_class, row.framework, row.framework_op});
}

/// The checksum's low 32 bits are the hash of the contents. Its high 32 bits hash the other fields
/// together with the low bits.
std::int64_t with_identity(const StoredRow& row, std::uint32_t contents) {
  const std::uint64_t identity =
      hash_fields(static_cast<std::uint64_t>(row.replaced) << 32U | contents,
                  {row.kind, row.family, row.sizes, row.variant, row.id});
  return static_cast<std::int64_t>(identity << 32U | contents);
}

}  // namespace

std::int64_t checksum_of(const StoredRow& row) { return with_identity(row, hash_contents(row)); }

bool matches_checksum(const StoredRow& row, std::int64_t checksum) {
  const bool pruned = row.replaced == 1 && row.body.empty() && row.accuracy_class.empty() &&
                      row.framework.empty() && row.framework_op.empty() &&
                      row.gain_us_per_call == 0;
  return checksum ==
         with_identity(row, pruned ? static_cast<std::uint32_t>(checksum) : hash_contents(row));
}

}  // namespace aoe::bank
