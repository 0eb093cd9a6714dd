#pragma once

#include <string_view>

namespace gptq::test {

/// Gives `contents` to the reader of safetensors, PyTorch files or tokenizer.json, whichever it looks like, and uses
/// the result. Returns false if it was refused with an InputError. Anything else that goes wrong is a fault.
bool try_to_read(std::string_view contents);

}  // namespace gptq::test
