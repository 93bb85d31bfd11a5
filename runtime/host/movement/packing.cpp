// Pack and Unpack, which store small codes in a stream of bits.
#include <bit>

#include "runtime/host/implementation.h"

namespace aoe::host {
namespace {

/// Each group of codes is a number in base `radix`, which takes `width` bits.
struct Packing {
  explicit Packing(Node& node) : axis(node.integer("axis", -1)) {
    if (node.has("bits")) {
      require(node.integer("bits") >= 1 && node.integer("bits") <= 8, "its bits must be 1 to 8");
      radix = int64_t{1} << node.integer("bits");
    } else {
      radix = node.integer("radix");
      group = node.integer("group_size");
    }
    require(radix >= 2 && radix <= 256 && group >= 1, "its radix or group_size is out of range");
    int64_t numbers = 1;
    for (int64_t i = 0; i < group; ++i)
      require(!__builtin_mul_overflow(numbers, radix, &numbers), "its groups are too large");
    width = std::bit_width(static_cast<std::uint64_t>(numbers - 1));
  }

  [[nodiscard]] int64_t words(int64_t codes, int64_t word_bits) const {
    return ((codes + group - 1) / group * width + word_bits - 1) / word_bits;
  }

  /// Calls `convert(code, word, count, stride)` for each row, with its offsets in the two tensors.
  template <class Convert>
  void for_rows(const Value& codes, const Value& packed, const Convert& convert) const {
    const int64_t along = wrap_axis(axis, codes.shape.size());
    const AroundAxis around(codes.shape, along);
    for (int64_t row = 0; row < around.outer * around.inner && around.size > 0; ++row) {
      const int64_t outer = row / around.inner * around.inner;
      convert(outer * around.size + row % around.inner,
              outer * packed.shape[along] + row % around.inner, around.size, around.inner);
    }
  }

  int64_t axis, radix = 2, group = 1, width = 1;
};

int64_t word_bits(ElementType type) {
  require(type == kUint8 || type == kUint32, "its packed type must be uint8 or uint32");
  return 8 * element_bytes(type);
}

Compute pack(Node& node) {
  return [packing = Packing(node), type = node.integer("output_type", kUint8)](const Call& call) {
    const Value x = cast(call.input(0), kUint8);
    const int64_t bits = word_bits(type);
    Dims shape = x.shape;
    int64_t& size = shape[wrap_axis(packing.axis, shape.size())];
    size = packing.words(size, bits);
    const Value y = zeros(kUint32, shape);
    const std::span codes = x.as<std::uint8_t>();
    const std::span words = y.as<std::uint32_t>();
    packing.for_rows(x, y, [&](int64_t code, int64_t word, int64_t count, int64_t stride) {
      for (int64_t first = 0, bit = 0; first < count; first += packing.group) {
        std::uint64_t number = 0;
        for (int64_t i = std::min(count, first + packing.group); i-- > first;)
          number = number * packing.radix + codes[code + i * stride];
        for (int64_t k = 0; k < packing.width; ++k, ++bit)
          words[word + bit / bits * stride] |= (number >> k & 1) << (bit % bits);
      }
    });
    call.output(cast(y, type));
  };
}

Compute unpack(Node& node) {
  return [packing = Packing(node)](const Call& call) {
    const int64_t bits = word_bits(call.input(0).type);
    const Value x = cast(call.input(0), kUint32);
    const int64_t axis = wrap_axis(packing.axis, x.shape.size());
    Dims shape = x.shape;
    shape[axis] = call.integer(1);
    check_shape(shape);
    require(packing.words(shape[axis], bits) == x.shape[axis], "its count does not fit its input");
    const Value y = allocate(kUint8, shape);
    const std::span codes = y.as<std::uint8_t>();
    const std::span words = x.as<std::uint32_t>();
    packing.for_rows(y, x, [&](int64_t code, int64_t word, int64_t count, int64_t stride) {
      for (int64_t first = 0, bit = 0; first < count; first += packing.group) {
        std::uint64_t number = 0;
        for (int64_t k = 0; k < packing.width; ++k, ++bit)
          number |= std::uint64_t{words[word + bit / bits * stride] >> (bit % bits) & 1} << k;
        for (int64_t i = first; i < std::min(count, first + packing.group); ++i) {
          codes[code + i * stride] = number % packing.radix;
          number /= packing.radix;
        }
      }
    });
    call.output(y);
  };
}

}  // namespace

void add_packing_operators(Implementations& table) {
  table["Pack"] = pack;
  table["Unpack"] = unpack;
}

}  // namespace aoe::host
