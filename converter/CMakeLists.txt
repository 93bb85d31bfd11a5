aoe_library(converter USES aoe_ascend aoe_onnx_file aoe_session aoe_tuner
                      LINKS Boost::headers Eigen3::Eigen libzip::zip nlohmann_json::nlohmann_json
                            TBB::tbb)
target_compile_definitions(aoe_converter PRIVATE AOE_VERSION="${PROJECT_VERSION}")
# These work on every weight, or on every element of the samples' tensors.
set_source_files_properties(precision/calibration.cpp precision/moments.cpp precision/rounding.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
