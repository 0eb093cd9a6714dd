#pragma once

#include <omp.h>

#include <exception>

#include "kernels/core/integers.h"

namespace gptq::cpu {

/// Calls `task(i)` for every i below `count` on all threads, `grain` consecutive ones at a time.
/// No task's result may depend on which thread runs it.
template <class Task>
void parallel_for(Index count, Index grain, const Task& task) {
  std::exception_ptr failure;
#pragma omp parallel
  {
    omp_set_num_threads(1);  // within this region: oneDNN must plan for one thread
#pragma omp for schedule(dynamic, grain) nowait
    for (Index i = 0; i < count; ++i) {
      try {
        task(i);
      } catch (...) {
#pragma omp critical
        failure = std::current_exception();
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

/// For tasks that each touch about `width` elements.
template <class Task>
void parallel_rows(Index rows, Index width, const Task& task) {
  constexpr Index kElementsPerGrain = 16384;
  if (width == 0) return;
  const Index grain = ceil_div(kElementsPerGrain, width);
  if (rows > grain) return parallel_for(rows, grain, task);
  for (Index row = 0; row < rows; ++row) task(row);  // waking the other threads would take longer
}

}  // namespace gptq::cpu
