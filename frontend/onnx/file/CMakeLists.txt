# A library of its own, so that the Python module and libaoe do not link protobuf.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()
find_file(ONNX_SCHEMA NAMES onnx/onnx.proto onnx/onnx-ml.proto REQUIRED)

# The system's schema, in a namespace of ours, and with the fields that ONNX 1.12 lacks.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ONNX_SCHEMA})
file(READ ${ONNX_SCHEMA} schema)
string(REPLACE "package onnx;" "package aoe.onnx_schema;" schema "${schema}")
macro(add_missing_field message field)
  if(NOT schema MATCHES "${field};")
    string(REPLACE "message ${message} {" "message ${message} { ${field};" schema "${schema}")
  endif()
endmacro()
add_missing_field(NodeProto "optional string overload = 8")
add_missing_field(FunctionProto "optional string overload = 13")
add_missing_field(FunctionProto "repeated AttributeProto attribute_proto = 11")
file(CONFIGURE OUTPUT onnx_schema.proto CONTENT "@schema@" @ONLY)

# Generated at configure time, so that the linter finds the header without a build.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/onnx_schema)
get_target_property(protoc protobuf::protoc LOCATION)
if(${generated}.proto IS_NEWER_THAN ${generated}.pb.cc OR ${protoc} IS_NEWER_THAN ${generated}.pb.cc)
  execute_process(COMMAND ${protoc} --cpp_out=lite:. onnx_schema.proto
                  WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} COMMAND_ERROR_IS_FATAL ANY)
endif()

aoe_library(onnx_file USES aoe_onnx LINKS protobuf::libprotobuf-lite)
target_sources(aoe_onnx_file PRIVATE ${generated}.pb.cc)
target_include_directories(aoe_onnx_file SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# The generated code need not be optimised: parsing time goes to copying weights, inside protobuf.
set_source_files_properties(${generated}.pb.cc PROPERTIES COMPILE_OPTIONS "-O0;-w")
