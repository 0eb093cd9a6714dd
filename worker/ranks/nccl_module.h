#pragma once

#include <functional>

#include "kernels/core/activity.h"
#include "worker/ranks/communicator.h"

namespace gptq {

struct NcclSetup {
  int rank;
  int size;
  Backend& backend;  ///< Its GPU is the calling thread's current one.
  Activity& activity;
  std::function<std::string(const std::string&)> broadcast;
};

/// The entry point of the NCCL module. It is apart from the CUDA module, so that one GPU needs no NCCL.
extern "C" Communicator* gptq_make_nccl_communicator(const NcclSetup& setup);

}  // namespace gptq
