// Weights of 4 or 8 bits, packed in panels of columns, and the code that widens them in registers.
//
// A panel is one stream of whole vectors. For each group it holds a row of scales, and then rows of
// 32-bit words. A word has 4 or 8 consecutive terms of one column: byte i holds term i, and with 4
// bits it holds term i + 4 in its high half.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "compiler/cpu/narrow_weights/product.h"

namespace aoe::compiler::cpu::narrow {

/// How a signed byte of a word becomes an int32.
enum class Widening : std::uint8_t {
  Shifts,
  /// One x86 instruction moves it to the top of its lane, which multiplies it by `kTopByteFactor`.
  TopByte,
};
inline constexpr double kTopByteFactor = 0x1p24;

class Panels {
 public:
  /// Gets a term's number within its group, and that term's weights less their zero points.
  using TermBody = std::function<void(const ir::Expr&, const std::vector<ir::Expr>&)>;
  /// Gets the number of a step of four terms, and a byte for each of those in every lane.
  using StepBody = std::function<void(std::int64_t, const std::vector<ir::Expr>&)>;

  /// Adds the stage that packs the weights. The last panel is padded to `vectors` too. Reading a
  /// panel prefetches the bytes that lie `prefetch` ahead, unless that is 0.
  Panels(ir::Builder& code, const NarrowProduct& product, std::int64_t vectors,
         std::int64_t prefetch);

  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] std::int64_t width() const { return width_; }

  [[nodiscard]] std::vector<ir::Expr> scales(const ir::Expr& panel, const ir::Expr& group) const;
  /// Calls `body` for each of the `terms` terms of a group.
  void for_terms(const ir::Expr& panel, const ir::Expr& group, std::int64_t terms,
                 Widening widening, const TermBody& body) const;
  /// The same for unwidened 4-bit weights, from the term `first` of a group on, which starts a
  /// word.
  void for_steps(const ir::Expr& panel, const ir::Expr& group, const ir::Expr& first,
                 std::int64_t terms, const StepBody& body) const;
  /// The zero points of the weights as they are packed, as floats.
  [[nodiscard]] std::vector<ir::Expr> zero_points(const ir::Expr& panel,
                                                  const ir::Expr& group) const;

 private:
  [[nodiscard]] std::int64_t word_terms() const { return 32 / product_.bits; }
  [[nodiscard]] std::int64_t group_floats(std::int64_t terms) const;
  [[nodiscard]] bool has_one_zero_point() const { return product_.zero_points.type.span() == 1; }
  [[nodiscard]] std::int64_t bias() const;
  [[nodiscard]] ir::Expr group_start(const ir::Expr& panel, const ir::Expr& group) const;
  [[nodiscard]] ir::Expr zero_row(const ir::Expr& panel, const ir::Expr& group) const;
  [[nodiscard]] std::vector<ir::Expr> zero_points(
      const ir::Expr& panel, const ir::Expr& group,
      const std::function<ir::Expr(const ir::Expr&)>& convert) const;
  void pack_group(const ir::Expr& panel, const ir::Expr& group, std::int64_t terms) const;
  void prefetch_row(const ir::Expr& row) const;

  ir::Builder& code_;
  const NarrowProduct& product_;
  std::int64_t width_;
  std::int64_t count_;
  std::int64_t panel_floats_;
  std::int64_t prefetch_;
  ir::Expr panels_;
  ir::Expr zero_points_;  ///< [panel][group][column], unless there is only one.
};

}  // namespace aoe::compiler::cpu::narrow
