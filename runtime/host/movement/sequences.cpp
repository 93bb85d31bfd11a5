// Sequences and optionals. An optional that holds something is simply that value.
#include "frontend/decompositions/layout.h"
#include "runtime/host/movement/copies.h"

namespace aoe::host {
namespace {

using Sequence = std::vector<Value>;

const Sequence& sequence_input(const Call& call) {
  require(call.argument(0).sequence != nullptr, "its first input must be a sequence");
  return *call.argument(0).sequence;
}

void output_sequence(const Call& call, Sequence parts) {
  call.output({.sequence = std::make_shared<const Sequence>(std::move(parts))});
}

int64_t sequence_position(int64_t position, int64_t length, int64_t last) {
  if (position < -length || position > last)
    refuse("position {} is outside its sequence of {}", position, length);
  return position < 0 ? position + length : position;
}

Compute sequence_empty(Node& node) {
  node.has("dtype");
  return [](const Call& call) { output_sequence(call, {}); };
}

void sequence_construct(const Call& call) {
  Sequence parts;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) parts.push_back(call.input_like(i, 0));
  output_sequence(call, std::move(parts));
}

void sequence_length(const Call& call) {
  call.output(integer_tensor({std::ssize(sequence_input(call))}, Dims{}));
}

void sequence_at(const Call& call) {
  const int64_t length = std::ssize(sequence_input(call));
  call.output(sequence_input(call)[sequence_position(call.integer(1), length, length - 1)]);
}

void sequence_insert(const Call& call) {
  Sequence parts = sequence_input(call);
  const int64_t length = std::ssize(parts);
  parts.insert(parts.begin() + sequence_position(call.integer(2, length), length, length),
               call.input(1));
  output_sequence(call, std::move(parts));
}

void sequence_erase(const Call& call) {
  Sequence parts = sequence_input(call);
  const int64_t length = std::ssize(parts);
  parts.erase(parts.begin() + sequence_position(call.integer(1, -1), length, length - 1));
  output_sequence(call, std::move(parts));
}

Compute split_to_sequence(Node& node) {
  return [given = node.integer("axis", 0), keep = node.flag("keepdims", true)](const Call& call) {
    const Value& x = call.input(0);
    const int64_t axis = wrap_axis(given, x.shape.size());
    const bool listed = call.has(1) && !call.input(1).shape.empty();
    const Dims sizes =
        listed ? call.integers(1) : frontend::chunks(x.shape[axis], call.integer(1, 1));
    Sequence parts = split_along(x, axis, sizes, call.threading);
    for (Value& part : parts) {
      if (!keep && !call.has(1)) part.shape.erase(part.shape.begin() + axis);
    }
    output_sequence(call, std::move(parts));
  };
}

Compute concat_from_sequence(Node& node) {
  return [axis = node.integer("axis"), stacks = node.flag("new_axis")](const Call& call) {
    Sequence parts = sequence_input(call);
    require(!parts.empty(), "its sequence is empty");
    std::vector<const Value*> addresses;
    for (Value& part : parts) {
      if (stacks) part.shape.insert(part.shape.begin() + wrap_axis(axis, part.shape.size() + 1), 1);
      addresses.push_back(&part);
    }
    call.output(concatenated(addresses, axis, call.threading));
  };
}

bool holds_something(const Call& call) {
  return call.has(0) && (call.argument(0).type != 0 || call.argument(0).sequence);
}

Compute make_optional(Node& node) {
  node.has("type");
  return [](const Call& call) { call.output(call.has(0) ? call.argument(0) : Value{}); };
}

void optional_has_element(const Call& call) {
  call.output(cast(integer_tensor({holds_something(call) ? 1 : 0}, Dims{}), kBool));
}

void optional_get_element(const Call& call) {
  require(holds_something(call), "its optional holds nothing");
  call.output(call.argument(0));
}

}  // namespace

void add_sequence_operators(Implementations& table) {
  table["ConcatFromSequence"] = concat_from_sequence;
  table["Optional"] = make_optional;
  table["OptionalGetElement"] = plain<optional_get_element>;
  table["OptionalHasElement"] = plain<optional_has_element>;
  table["SequenceAt"] = plain<sequence_at>;
  table["SequenceConstruct"] = plain<sequence_construct>;
  table["SequenceEmpty"] = sequence_empty;
  table["SequenceErase"] = plain<sequence_erase>;
  table["SequenceInsert"] = plain<sequence_insert>;
  table["SequenceLength"] = plain<sequence_length>;
  table["SplitToSequence"] = split_to_sequence;
}

}  // namespace aoe::host
