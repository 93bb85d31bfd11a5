// Sequences of known length, which exporters emit for `split`, `chunk` and `stack`.
#include <fmt/format.h>

#include "frontend/onnx/node_context.h"

namespace aoe::onnx {
namespace {

using Sequence = std::vector<ValueId>;

/// Each insertion copies the sequence, so its length is limited.
constexpr std::size_t kMaxSequence = 4096;

Sequence sequence_input(NodeContext& op) {
  const std::optional<Sequence>& sequence = op.argument(0).sequence;
  require(sequence.has_value(), "its first input must be a sequence");
  return sequence.value_or(Sequence{});
}

void output_sequence(NodeContext& op, Sequence sequence) {
  require(sequence.size() <= kMaxSequence,
          fmt::format("its sequence is longer than {}", kMaxSequence));
  op.output({.sequence = std::move(sequence)});
}

void split_to_sequence(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId x = op.input(0);
  const std::int64_t axis = wrap_axis(op.integer("axis", 0), b.rank(x));
  const bool keep = op.flag("keepdims", true) || op.has(1);
  const bool listed = op.has(1) && b.rank(op.input(1)) > 0;
  const Dims sizes = listed
                         ? op.known_integers(1)
                         : frontend::chunks(b.shape(x)[axis], op.has(1) ? op.known_integer(1) : 1);
  require(sizes.size() <= kMaxSequence, fmt::format("it makes over {} parts", kMaxSequence));
  Sequence parts = split(b, x, axis, sizes);
  for (ValueId& part : parts) part = keep ? part : squeeze(b, part, {axis});
  output_sequence(op, std::move(parts));
}

std::int64_t sequence_position(NodeContext& op, std::size_t index, std::int64_t length,
                               std::int64_t last) {
  const std::int64_t position = op.known_integer(index);
  require(position >= -length && position <= last,
          fmt::format("position {} is outside its sequence of {}", position, length));
  return position < 0 ? position + length : position;
}

void sequence_at(NodeContext& op) {
  const Sequence sequence = sequence_input(op);
  const std::int64_t length = std::ssize(sequence);
  op.output(sequence[sequence_position(op, 1, length, length - 1)]);
}

void sequence_insert(NodeContext& op) {
  Sequence sequence = sequence_input(op);
  const std::int64_t length = std::ssize(sequence);
  const std::int64_t position = op.has(2) ? sequence_position(op, 2, length, length) : length;
  sequence.insert(sequence.begin() + position, op.input(1));
  output_sequence(op, std::move(sequence));
}

void sequence_empty(NodeContext& op) {
  supported_dtype(op.integer("dtype", kFloat));
  op.output({.sequence = Sequence{}});
}

void sequence_length(NodeContext& op) {
  op.output(op.builder.integers({std::ssize(sequence_input(op))}, Dims{}));
}

void concat_from_sequence(NodeContext& op) {
  ModelBuilder& b = op.builder;
  Sequence parts = sequence_input(op);
  require(!parts.empty(), "its sequence is empty");
  const std::int64_t axis = op.integer("axis");
  if (op.flag("new_axis")) {
    for (ValueId& part : parts) part = unsqueeze(b, part, {axis});
  }
  op.output(b.concat(parts, wrap_axis(axis, b.rank(parts.front()))));
}

}  // namespace

void add_sequence_rules(Rules& rules) {
  rules["ConcatFromSequence"] = {concat_from_sequence, FloatInputs::Raw};
  rules["SequenceAt"] = {sequence_at, FloatInputs::Raw};
  rules["SequenceConstruct"] = {[](NodeContext& op) { output_sequence(op, op.inputs()); },
                                FloatInputs::Raw};
  rules["SequenceEmpty"] = {sequence_empty, FloatInputs::Raw};
  rules["SequenceInsert"] = {sequence_insert, FloatInputs::Raw};
  rules["SequenceLength"] = {sequence_length, FloatInputs::Raw};
  rules["SplitToSequence"] = {split_to_sequence, FloatInputs::Raw};
}

}  // namespace aoe::onnx
