// Sequences whose length is known, as exporters make of `split`, `chunk` and `stack`.
#include <fmt/format.h>

#include "frontend/onnx/ops/layout.h"

namespace aoe::onnx {
namespace {

using Sequence = std::vector<ValueId>;

/// Bounds the copies that a chain of insertions makes.
constexpr std::size_t kMaxSequence = 4096;

Sequence sequence_input(Op& op) {
  const std::optional<Sequence>& sequence = op.binding(0).sequence;
  require(sequence.has_value(), "its first input must be a sequence");
  return sequence.value_or(Sequence{});
}

void give_sequence(Op& op, Sequence sequence) {
  require(sequence.size() <= kMaxSequence,
          fmt::format("its sequence is longer than {}", kMaxSequence));
  op.output({.sequence = std::move(sequence)});
}

void split_to_sequence(Op& op) {
  Draft& d = op.draft;
  const ValueId x = op.input(0);
  const std::int64_t axis = axis_of(op.integer("axis", 0), d.rank(x));
  const bool keep = op.flag("keepdims", true) || op.has(1);
  const bool listed = op.has(1) && d.rank(op.input(1)) > 0;
  const Dims sizes =
      listed ? op.known_integers(1) : chunks(d.shape(x)[axis], op.has(1) ? op.known_integer(1) : 1);
  require(sizes.size() <= kMaxSequence, fmt::format("it makes over {} parts", kMaxSequence));
  Sequence parts = split(d, x, axis, sizes);
  for (ValueId& part : parts) part = keep ? part : without_axes(d, part, {axis});
  give_sequence(op, std::move(parts));
}

std::int64_t sequence_position(Op& op, std::size_t index, std::int64_t length, std::int64_t last) {
  const std::int64_t position = op.known_integer(index);
  require(position >= -length && position <= last,
          fmt::format("position {} is outside its sequence of {}", position, length));
  return position < 0 ? position + length : position;
}

void sequence_at(Op& op) {
  const Sequence sequence = sequence_input(op);
  const std::int64_t length = std::ssize(sequence);
  op.output(sequence[sequence_position(op, 1, length, length - 1)]);
}

void sequence_insert(Op& op) {
  Sequence sequence = sequence_input(op);
  const std::int64_t length = std::ssize(sequence);
  const std::int64_t position = op.has(2) ? sequence_position(op, 2, length, length) : length;
  sequence.insert(sequence.begin() + position, op.input(1));
  give_sequence(op, std::move(sequence));
}

void sequence_empty(Op& op) {
  supported_dtype(op.integer("dtype", kFloat));
  op.output({.sequence = Sequence{}});
}

void sequence_length(Op& op) {
  op.output(op.draft.integers({std::ssize(sequence_input(op))}, Dims{}));
}

void concat_from_sequence(Op& op) {
  Draft& d = op.draft;
  Sequence parts = sequence_input(op);
  require(!parts.empty(), "its sequence is empty");
  const std::int64_t axis = op.integer("axis");
  if (op.flag("new_axis")) {
    for (ValueId& part : parts) part = with_axes(d, part, {axis});
  }
  op.output(d.concat(parts, axis_of(axis, d.rank(parts.front()))));
}

}  // namespace

void add_sequence_rules(Rules& rules) {
  rules["ConcatFromSequence"] = {concat_from_sequence, Floats::Inspected};
  rules["SequenceAt"] = {sequence_at, Floats::Inspected};
  rules["SequenceConstruct"] = {[](Op& op) { give_sequence(op, op.inputs()); }, Floats::Inspected};
  rules["SequenceEmpty"] = {sequence_empty, Floats::Inspected};
  rules["SequenceInsert"] = {sequence_insert, Floats::Inspected};
  rules["SequenceLength"] = {sequence_length, Floats::Inspected};
  rules["SplitToSequence"] = {split_to_sequence, Floats::Inspected};
}

}  // namespace aoe::onnx
