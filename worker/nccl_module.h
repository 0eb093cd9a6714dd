#pragma once

#include <functional>

#include "worker/communicator.h"

namespace gptq {

struct NcclSetup {
  int rank;
  int size;
  void* stream;  ///< The back end's, whose GPU is the calling thread's current one.
  std::function<std::string(const std::string&)> broadcast;
};

/// The entry point of the NCCL module. It is apart from the CUDA module, so that one GPU needs no NCCL.
extern "C" Communicator* gptq_make_nccl_communicator(const NcclSetup& setup);

}  // namespace gptq
