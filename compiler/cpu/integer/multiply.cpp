#include "compiler/cpu/integer/multiply.h"

#include <algorithm>
#include <optional>

#include "compiler/cpu/integer/amx_block.h"
#include "compiler/cpu/integer/image.h"
#include "compiler/cpu/integer/short_sums.h"
#include "compiler/cpu/row_blocks.h"

namespace aoe::compiler::cpu::integer {
namespace {

using ir::Expr;

/// With a and b as they are packed, za and zb their zero points, and K terms:
///
///   Σ (a − za)(b − zb) = Σ a b − za Σ b − zb (Σ a − K za)
///
/// The sums start from the second term, unless za varies by row. All of it may wrap around.
class ProductTask {
 public:
  ProductTask(ir::Builder& code, const IntegerProduct& product, const MicroKernel& kernel,
              const ProductSchedule& schedule, int threads)
      : code_(code),
        product_(product),
        kernel_(kernel),
        schedule_(schedule),
        lanes_(code.lanes()),
        steps_(code.derived("steps", DepthLayout{product, kernel}.steps())),
        blocks_(product, schedule, lanes_),
        block_vectors_(has_open_columns() ? ir::round_up(blocks_.vectors.size, schedule.vectors)
                                          : blocks_.vectors.size),
        column_blocks_(code.derived("column_blocks",
                                    block_count(product.extents.columns, block_vectors_ * lanes_))),
        row_blocks_(cut_rows(threads)),
        block_tiles_(code.derived("block_tiles", block_count(row_blocks_.size, schedule.rows))),
        stored_lanes_(kernel.tiles ? kAmxSide : lanes_),
        pitch_(ir::round_up(block_vectors_ * lanes_, stored_lanes_) +
               (product.needs_row_sums() ? stored_lanes_ : 0)),
        weights_(code, product, kernel, schedule.vectors),
        image_(code, product, kernel, threads) {}

  [[nodiscard]] Expr tasks() const {
    return product_.extents.matrices * row_blocks_.count * column_blocks_;
  }

  void run(const Expr& task) {
    const auto& extents = product_.extents;
    std::vector<Expr> counts{extents.matrices, row_blocks_.count, column_blocks_};
    if (schedule_.share_columns != 0) std::swap(counts[1], counts[2]);
    std::vector<Expr> at = open_unflatten(code_, task, counts);
    if (schedule_.share_columns != 0) std::swap(at[1], at[2]);
    matrix_ = at[0];
    rows_ = row_blocks_.block(code_, "rows", at[1]);
    if (!product_.grouped)
      rows_.begin = code_.let("first_row", rows_.begin + matrix_ * extents.rows);
    const ir::Range vectors = code_.block("vectors", at[2], block_vectors_, weights_.vectors());
    first_column_ = vectors.begin * lanes_;
    if (kernel_.tiles) {
      multiply_tiles(vectors);
    } else {
      sums_ = code_.local("sums", rows_.max_count * pitch_);
      list_windows();
      each_panel(vectors, [&](const Panel& panel, const Expr& column) { multiply(panel, column); });
      if (product_.needs_row_sums()) multiply(weights_.ones(matrix_), row_sums_column(), false);
    }

    const std::int64_t size = block_vectors_ * lanes_;
    if (has_open_columns())
      return write(code_.let("columns", ir::min(extents.columns - first_column_, size)));
    const std::int64_t rest = product_.columns % size;
    code_.when(
        rest == 0 ? Expr{1} : ir::less(at[2], product_.columns / size), [&] { write(size); },
        [&] { write(rest); });
  }

 private:
  [[nodiscard]] bool has_one_image_zero() const {
    return has_one_element(product_.subgraph, product_.image_zero);
  }
  [[nodiscard]] bool has_open_columns() const { return !product_.extents.columns.constant(); }
  [[nodiscard]] RowBlocks cut_rows(int threads) const {
    const Expr& rows = product_.extents.rows;
    if (rows.constant()) return {product_.rows, blocks_.rows.size};
    return {code_, rows, schedule_.rows, schedule_.row_tiles,
            block_count(threads, product_.extents.matrices * column_blocks_)};
  }
  [[nodiscard]] Expr result_column(const Expr& column) const {
    return first_column_ + column + (product_.grouped ? matrix_ * product_.columns : 0);
  }

  [[nodiscard]] std::int64_t row_sums_column() const { return pitch_ - stored_lanes_; }

  void each_panel(const ir::Range& vectors, const PanelBody& body) {
    const std::int64_t last = has_open_columns() ? block_vectors_ : blocks_.vectors.last_size();
    for_tiles(code_, "panel", vectors.count, {vectors.max_count, last}, schedule_.vectors,
              [&](const Expr& tile, std::int64_t width) {
                const Expr index = vectors.begin / schedule_.vectors + tile;
                body(weights_.panel(matrix_, index, width), tile * (schedule_.vectors * lanes_));
              });
  }

  void multiply_tiles(const ir::Range& vectors) {
    const auto with_ones = [&](const PanelBody& body) {
      each_panel(vectors, body);
      if (product_.needs_row_sums()) body(weights_.ones(matrix_), row_sums_column());
    };
    const Expr initial = code_.local("initial_sums", pitch_);
    with_ones([&](const Panel& panel, const Expr& column) {
      const std::vector<Expr> sums = initial_sums(panel);
      for (std::int64_t j = 0; j < panel.vectors; ++j)
        store_ints(code_, initial + column + j * lanes_, sums[j]);
    });
    sums_ = code_.local("sums", (rows_.max_count + 2 * kAmxSide) * pitch_) + kAmxSide * pitch_;
    const AmxUnits units{product_, kernel_, schedule_.gather != 0, product_.extents.rows};
    multiply_on_amx(code_,
                    {kernel_, image_, units, matrix_, rows_, sums_, pitch_, initial, with_ones});
  }

  /// Lists the offsets of the block's windows, if each takes divisions to find.
  void list_windows() {
    if (image_.windows().is_linear()) return;
    windows_ = ir::cast(ir::kInt64.pointer(), code_.local("windows", 2 * rows_.max_count));
    image_.windows().list_offsets(code_, rows_, *windows_);
  }

  /// The pointers to `count` windows, from row `first` of the block on.
  std::vector<Expr> window_pointers(const Expr& first, std::int64_t count) {
    const Expr start = image_.start(matrix_);
    std::vector<Expr> pointers;
    const Expr stride = image_.windows().offset(1);
    for (std::int64_t i = 0; i < count; ++i) {
      if (windows_) {
        pointers.push_back(as_lanes(start + ir::element(*windows_, first + i)));
      } else if ((stride % 4).is(0)) {
        pointers.push_back(code_.let("a_tile", as_lanes(start + (rows_.begin + first) * stride)) +
                           i * stride / 4);
      } else {
        pointers.push_back(as_lanes(start + (rows_.begin + first + i) * stride));
      }
    }
    return pointers;
  }

  [[nodiscard]] std::vector<Expr> initial_sums(const Panel& panel) const {
    std::vector<Expr> sums(panel.vectors, splat_int(code_, 0));
    if (!has_one_image_zero()) return sums;
    const Expr zero = ir::element(code_.argument(product_.image_zero)) + image_.shift();
    for (std::int64_t j = 0; j < panel.vectors; ++j) {
      sums[j] = code_.let("initial", load_ints(code_, panel.column_sums + j * lanes_) *
                                         splat_int(code_, zero * -1));
    }
    return sums;
  }

  /// Multiplies the block's rows by one panel, into the scratch from `column` on.
  void multiply(Panel panel, const Expr& column, bool is_weights = true) {
    panel.weights = code_.let("panel", panel.weights);
    panel.run_ends = code_.let("ends", panel.run_ends);
    code_.outlined("multiply", [&] {
      const std::vector<Expr> initial = initial_sums(panel);
      std::optional<ShortSums> short_sums;
      if (kernel_.short_sums) short_sums.emplace(code_, kernel_, panel, steps_, initial);
      const auto multiply_tile = [&](const Expr& number, std::int64_t height) {
        const Expr first = code_.let("first", number * schedule_.rows);
        const Expr to = code_.let("to", sums_ + first * pitch_ + column);
        RegisterTile tile = describe_tile(panel, first, height);
        if (is_weights) prefetch(tile, panel, number, column);
        if (short_sums) return short_sums->multiply(code_, tile, to, pitch_);
        tile.initial = initial;
        const Sums sums = emit_tile(code_, tile);
        for (std::int64_t i = 0; i < height; ++i) {
          for (std::int64_t j = 0; j < panel.vectors; ++j)
            store_ints(code_, to + i * pitch_ + j * lanes_, sums[i][j]);
        }
      };
      for_tiles(code_, "tile", rows_.count, row_blocks_.possible_counts(schedule_.rows),
                schedule_.rows, multiply_tile);
    });
  }

  RegisterTile describe_tile(const Panel& panel, const Expr& first, std::int64_t height) {
    const std::int64_t vector_bytes = lanes_ * kernel_.terms;
    RegisterTile tile{.rows = window_pointers(first, height),
                      .depth = image_.depth_loops(panel.vectors * vector_bytes),
                      .micro_kernel = &kernel_,
                      .unroll = height == schedule_.rows ? schedule_.unroll : 1};
    for (std::int64_t j = 0; j < panel.vectors; ++j)
      tile.columns.push_back(as_lanes(panel.weights) + j * vector_bytes / 4);
    return tile;
  }

  /// Each tile prefetches its share of the next panel, and the results that it leads to.
  void prefetch(RegisterTile& tile, const Panel& panel, const Expr& number, const Expr& column) {
    if (schedule_.prefetch_weights != 0 && steps_.constant()) {
      const std::int64_t step_floats = panel.vectors * lanes_ * kernel_.terms / 4;
      const Expr next = as_lanes(panel.weights) + step_floats * steps_;
      tile.lookahead.push_back(
          share_of_next(code_, next, step_floats, steps_->integer, number, block_tiles_));
    }
    for (std::int64_t i = 0; schedule_.prefetch_result != 0 && i < std::ssize(tile.rows); ++i) {
      product_.writer.prefetch(code_, rows_.begin + number * schedule_.rows + i,
                               result_column(column), panel.vectors * lanes_);
    }
  }

  void write(const Expr& columns) {
    const ResultWriter& writer = product_.writer;
    writer.write(code_, rows_, result_column(0), columns, [&](const ResultVector& at) {
      const Expr row = sums_ + at.block_row * pitch_;
      const auto zero_point = [&](graph::ValueId id, std::int64_t shift) {
        return to_ints(writer.load(code_, id, at)) + shift;
      };
      Expr sum = load_ints(code_, row + at.block_column);
      Expr row_sum = load_ints(code_, row + row_sums_column());
      if (!has_one_image_zero()) {
        const Expr zero = code_.let("zero", zero_point(product_.image_zero, image_.shift()));
        const Expr column_sums = weights_.column_sums(matrix_) + first_column_ + at.block_column;
        sum = sum - zero * load_ints(code_, column_sums);
        row_sum = row_sum - zero * (product_.extents.channels *
                                    (product_.vertical.taps * product_.horizontal.taps));
      }
      if (!product_.needs_row_sums()) return sum;
      const std::int64_t shift = -product_.weight_shift();
      return sum -
             row_sum * (product_.weight_zero ? zero_point(*product_.weight_zero, shift) : shift);
    });
  }

  ir::Builder& code_;
  const IntegerProduct& product_;
  const MicroKernel& kernel_;
  const ProductSchedule& schedule_;
  std::int64_t lanes_;
  Expr steps_;
  ProductBlocks blocks_;
  std::int64_t block_vectors_;
  Expr column_blocks_;
  RowBlocks row_blocks_;
  Expr block_tiles_;
  std::int64_t stored_lanes_;  ///< How many sums of a row are stored at a time.
  std::int64_t pitch_;         ///< The lanes in a row of `sums_`. The row sums, if any, come last.
  PackedWeights weights_;
  Image image_;

  // The task's block. Rows count in the whole result, and columns in the matrix.
  Expr matrix_;
  ir::Range rows_;
  Expr first_column_;
  Expr sums_;
  std::optional<Expr> windows_;
};

}  // namespace

Blocks::Blocks(std::int64_t units, std::int64_t tile_units, std::int64_t most_tiles)
    : extent(units) {
  const std::int64_t tiles = ir::ceil_div(units, tile_units);
  size = std::min(ir::ceil_div(tiles, ir::ceil_div(tiles, most_tiles)) * tile_units, units);
  count = ir::ceil_div(units, size);
}

void emit_product(ir::Builder& code, const IntegerProduct& product, const MicroKernel& kernel,
                  const ProductSchedule& schedule, int threads) {
  ProductTask task{code, product, kernel, schedule, threads};
  code.stage("product", task.tasks(), [&](const Expr& number) { task.run(number); });
}

}  // namespace aoe::compiler::cpu::integer
