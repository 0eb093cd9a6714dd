#pragma once

#include <string_view>

namespace gptq {

/// Opens a shared library that lies beside the program, for good, and returns one of its symbols. What needs CUDA
/// lives in such modules, so that the program starts on a machine without it.
void* module_symbol(std::string_view library, const char* symbol);

}  // namespace gptq
