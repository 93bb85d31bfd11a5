// The flags of `aoe` and `atc` that name a model, its shapes, its precision and its output.
#pragma once

#include <optional>
#include <string>

namespace aoe::converter {

/// Each holds the text that was typed, if any.
struct ModelFlags {
  using Flag = std::optional<std::string>;
  Flag model, singleop, framework, input_shape, dynamic_batch_size, dynamic_image_size,
      dynamic_dims, output;
  Flag samples, precision_mode, max_error, keep_dtype;

  [[nodiscard]] bool given() const { return model || singleop; }
};

}  // namespace aoe::converter
