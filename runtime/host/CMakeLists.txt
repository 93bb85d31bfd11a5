aoe_library(host USES aoe_onnx aoe_runtime)
# Only the loops that say `omp simd` are vectorised, which keeps the build short.
target_compile_options(aoe_host PRIVATE -fopenmp-simd -fno-math-errno -fno-trapping-math)
