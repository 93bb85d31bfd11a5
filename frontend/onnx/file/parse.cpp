#include "frontend/onnx/file/parse.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <set>
#include <stdexcept>

#include "frontend/onnx/file/files.h"
#include "frontend/onnx/file/sparse.h"
#include "frontend/onnx/held_integers.h"
#include "onnx_schema.pb.h"
#include "support/text.h"

namespace aoe::onnx {
namespace {

namespace pb = aoe::onnx_schema;

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian numbers");

template <class To, class Values>
std::shared_ptr<const char> stored_as(const Values& values) {
  // Allocate one extra element, so that an empty tensor has an address too.
  auto stored = std::make_shared<std::vector<To>>(values.size() + 1);
  std::ranges::transform(values, stored->begin(), [](auto x) { return static_cast<To>(x); });
  return {stored, reinterpret_cast<const char*>(stored->data())};
}

std::string own_domain_as_empty(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

template <class Imports>
std::int64_t own_opset(const Imports& imports, std::int64_t otherwise) {
  for (const pb::OperatorSetIdProto& set : imports) {
    if (own_domain_as_empty(set.domain()).empty()) return set.version();
  }
  return otherwise;
}

std::int64_t byte_count(const std::string& text) {
  const std::int64_t count = support::parse_integer<std::int64_t>(text).value_or(-1);
  if (count < 0) throw std::invalid_argument(quote(text) + " is not a count of bytes");
  return count;
}

void expect_size(std::int64_t found, std::int64_t wanted, std::string_view unit) {
  if (found == wanted) return;
  throw std::invalid_argument(
      fmt::format("it holds {} {}, but its shape needs {}", found, unit, wanted));
}

ValueDef value_def(const pb::ValueInfoProto& proto) {
  const pb::TypeProto::Tensor& tensor = proto.type().tensor_type();
  ValueDef value{proto.name(), tensor.elem_type()};
  if (!tensor.has_shape()) return value;
  Dims shape;
  for (const auto& size : tensor.shape().dim()) {
    shape.push_back(size.has_dim_value() ? std::max<std::int64_t>(size.dim_value(), -1) : -1);
    value.symbols.push_back(size.dim_param());
  }
  value.shape = std::move(shape);
  return value;
}

/// Converts protobuf messages to plain data. It moves the weights out of the messages, so that they
/// are never in memory twice.
class ProtoReader {
 public:
  explicit ProtoReader(const std::filesystem::path& path) : external_(path) {}

  ModelDef model(pb::ModelProto& proto) {
    ModelDef model{graph(*proto.mutable_graph()), {}, own_opset(proto.opset_import(), 0)};
    for (pb::FunctionProto& given : *proto.mutable_functions()) {
      FunctionDef function{{},
                           attributes(*given.mutable_attribute_proto()),
                           own_opset(given.opset_import(), model.opset)};
      for (const std::string& name : given.input()) function.body.inputs.push_back({name});
      for (const std::string& name : given.output()) function.body.outputs.push_back({name});
      for (pb::NodeProto& each : *given.mutable_node()) function.body.nodes.push_back(node(each));
      const OperatorId id{own_domain_as_empty(given.domain()), given.name(), given.overload()};
      if (!model.functions.emplace(id, std::move(function)).second) {
        throw std::invalid_argument("it defines the function " + operator_name(id) + " twice");
      }
    }
    return model;
  }

 private:
  GraphDef graph(pb::GraphProto& proto) {
    GraphDef graph;
    for (const pb::ValueInfoProto& each : proto.input()) graph.inputs.push_back(value_def(each));
    for (const pb::ValueInfoProto& each : proto.output()) graph.outputs.push_back(value_def(each));
    for (pb::TensorProto& each : *proto.mutable_initializer()) {
      graph.initializers.push_back(tensor(each));
    }
    for (pb::SparseTensorProto& each : *proto.mutable_sparse_initializer()) {
      graph.initializers.push_back(dense_tensor(each));
    }
    for (pb::NodeProto& each : *proto.mutable_node()) graph.nodes.push_back(node(each));
    return graph;
  }

  NodeDef node(pb::NodeProto& proto) {
    return {{own_domain_as_empty(proto.domain()), proto.op_type(), proto.overload()},
            proto.name(),
            {proto.input().begin(), proto.input().end()},
            {proto.output().begin(), proto.output().end()},
            attributes(*proto.mutable_attribute())};
  }

  AttributeDefs attributes(google::protobuf::RepeatedPtrField<pb::AttributeProto>& protos) {
    AttributeDefs all;
    for (pb::AttributeProto& proto : protos) {
      if (!all.emplace(proto.name(), attribute(proto)).second) {
        throw std::invalid_argument("a node has the attribute " + quote(proto.name()) + " twice");
      }
    }
    return all;
  }

  AttributeDef attribute(pb::AttributeProto& proto) {
    if (!proto.ref_attr_name().empty()) return {{}, proto.ref_attr_name()};
    switch (proto.type()) {
      case pb::AttributeProto::INT:
        return {std::int64_t{proto.i()}};
      case pb::AttributeProto::FLOAT:
        return {double{proto.f()}};
      case pb::AttributeProto::STRING:
        return {proto.s()};
      case pb::AttributeProto::INTS:
        return {Dims(proto.ints().begin(), proto.ints().end())};
      case pb::AttributeProto::FLOATS:
        return {std::vector<double>(proto.floats().begin(), proto.floats().end())};
      case pb::AttributeProto::STRINGS:
        return {std::vector<std::string>(proto.strings().begin(), proto.strings().end())};
      case pb::AttributeProto::TENSOR:
        return {tensor(*proto.mutable_t())};
      case pb::AttributeProto::SPARSE_TENSOR:
        return {dense_tensor(*proto.mutable_sparse_tensor())};
      case pb::AttributeProto::GRAPH:
        return {std::make_shared<GraphDef>(graph(*proto.mutable_g()))};
      default:
        return {};
    }
  }

  TensorDef tensor(pb::TensorProto& proto) {
    TensorDef tensor{proto.name(), proto.data_type(), {proto.dims().begin(), proto.dims().end()}};
    const std::int64_t bits = element_bits(tensor.type);
    if (bits == 0) return tensor;
    const bool is_bool = dtype_of(tensor.type) == DType::Bool;
    std::optional<IntegerType> held = held_integer(tensor.type);
    // The codes of a narrow float are unpacked like unsigned integers.
    if (!held && bits < 8 && (bits != 6 || has_raw_bytes(proto))) held = IntegerType{bits};
    try {
      const std::int64_t count = graph::contiguous(tensor.shape).elements();
      if (held) {
        tensor.data = unpack_integers(packed_field(proto, *held, count).get(), count, *held);
        return tensor;
      }
      if (!has_raw_bytes(proto)) {
        tensor.data = typed_field(proto, count);
        return tensor;
      }
      const std::int64_t width = bits / 8;
      tensor.data = raw(proto, count * width);
      const std::string_view bytes(tensor.data.get(), count * width);
      if (is_bool) {
        std::vector<bool> truths(bytes.begin(), bytes.end());
        tensor.data = stored_as<std::uint8_t>(truths);
      } else if (count == 0 || reinterpret_cast<std::uintptr_t>(bytes.data()) % width != 0) {
        tensor.data = stored_as<char>(bytes);
      }
    } catch (const std::invalid_argument& cause) {
      throw std::invalid_argument(fmt::format("tensor {}: {}", quote(tensor.name), cause.what()));
    }
    return tensor;
  }

  TensorDef dense_tensor(pb::SparseTensorProto& proto) {
    const TensorDef values = tensor(*proto.mutable_values());
    try {
      return densified(values, tensor(*proto.mutable_indices()),
                       {proto.dims().begin(), proto.dims().end()});
    } catch (const std::invalid_argument& cause) {
      throw std::invalid_argument(fmt::format("tensor {}: {}", quote(values.name), cause.what()));
    }
  }

  static bool has_raw_bytes(const pb::TensorProto& proto) {
    return proto.data_location() == pb::TensorProto::EXTERNAL || proto.has_raw_data();
  }

  /// Without raw bytes, each int32 of the file holds one packed byte, or one 16-bit value.
  std::shared_ptr<const char> packed_field(pb::TensorProto& proto, IntegerType type,
                                           std::int64_t count) {
    const std::int64_t bytes = type.packed_bytes(count);
    if (has_raw_bytes(proto)) return raw(proto, bytes);
    expect_size(proto.int32_data_size(), std::min(count, bytes), "numbers");
    return type.bits == 16 ? stored_as<std::uint16_t>(proto.int32_data())
                           : stored_as<std::uint8_t>(proto.int32_data());
  }

  static std::shared_ptr<const char> typed_field(const pb::TensorProto& proto, std::int64_t count) {
    const ElementType type = proto.data_type();
    const auto checked = [&](const auto& values) -> decltype(auto) {
      expect_size(values.size(), count, "numbers");
      return values;
    };
    using Type = pb::TensorProto;
    if (type == Type::DOUBLE) return stored_as<double>(checked(proto.double_data()));
    if (type == Type::FLOAT) return stored_as<float>(checked(proto.float_data()));
    if (type == Type::INT64) return stored_as<std::int64_t>(checked(proto.int64_data()));
    if (type == Type::UINT64) return stored_as<std::uint64_t>(checked(proto.uint64_data()));
    if (type == Type::UINT32) return stored_as<std::uint32_t>(checked(proto.uint64_data()));
    const auto& values = checked(proto.int32_data());
    if (type == Type::INT32) return stored_as<std::int32_t>(values);
    if (element_bits(type) == 16) return stored_as<std::uint16_t>(values);
    if (type != Type::BOOL) return stored_as<std::uint8_t>(values);
    return stored_as<std::uint8_t>(std::vector<bool>(values.begin(), values.end()));
  }

  std::shared_ptr<const char> raw(pb::TensorProto& proto, std::int64_t bytes) {
    if (proto.data_location() != pb::TensorProto::EXTERNAL) {
      const auto owner = std::make_shared<std::string>(std::move(*proto.mutable_raw_data()));
      expect_size(std::ssize(*owner), bytes, "bytes");
      return {owner, owner->data()};
    }
    std::string location;
    std::int64_t offset = 0;
    for (const pb::StringStringEntryProto& entry : proto.external_data()) {
      if (entry.key() == "location") location = entry.value();
      if (entry.key() == "offset") offset = byte_count(entry.value());
      if (entry.key() == "length") expect_size(byte_count(entry.value()), bytes, "bytes");
    }
    const MappedFile& file = external_.open(location);
    if (offset > file.bytes - bytes) {
      throw std::invalid_argument(
          fmt::format("{} is cut off: it has {} bytes, and this tensor needs {} from offset {}",
                      quote(location), file.bytes, bytes, offset));
    }
    return {file.data, file.data.get() + offset};
  }

  ExternalFiles external_;
};

Metadata metadata_of(const pb::ModelProto& proto) {
  const pb::GraphProto& graph = proto.graph();
  Metadata metadata{proto.producer_name(), proto.domain(),     proto.doc_string(),
                    graph.name(),          graph.doc_string(), proto.model_version()};
  for (const pb::StringStringEntryProto& entry : proto.metadata_props())
    metadata.properties[entry.key()] = entry.value();
  std::set<std::string_view> initialized;
  for (const pb::TensorProto& tensor : graph.initializer()) initialized.insert(tensor.name());
  for (const pb::ValueInfoProto& input : graph.input()) {
    if (initialized.contains(input.name())) metadata.constant_inputs.push_back(input.name());
  }
  return metadata;
}

void read_message(const std::filesystem::path& path, pb::ModelProto& proto) {
  const MappedFile file = map_file(path);
  const std::string_view bytes(file.data.get(), file.bytes);
  if (bytes.empty()) throw std::invalid_argument("it is empty");
  if (bytes.starts_with("version https://git-lfs")) {
    throw std::invalid_argument("it is a Git LFS pointer. Fetch the model with `git lfs pull`");
  }
  if (bytes.starts_with("PK\x03\x04")) {
    throw std::invalid_argument(
        "it is a zip archive, perhaps a PyTorch checkpoint. Export it with torch.onnx.export");
  }
  if (file.bytes > std::numeric_limits<int>::max()) {
    throw std::invalid_argument(
        "it is over protobuf's limit of 2 GiB. Save the model with external data");
  }
  // The opset imports come after the graph, so a file that is cut off between two fields lacks
  // them.
  if (!proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) || !proto.has_graph() ||
      proto.opset_import_size() == 0) {
    throw std::invalid_argument(
        "it is not a whole ONNX model: it is cut off, damaged, nested too deeply, or another kind "
        "of file");
  }
}

}  // namespace

ModelDef parse_model(const std::filesystem::path& path, Metadata* metadata) {
  pb::ModelProto proto;
  read_message(path, proto);
  if (metadata != nullptr) *metadata = metadata_of(proto);
  return ProtoReader(path).model(proto);
}

}  // namespace aoe::onnx
