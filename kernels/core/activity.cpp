#include "kernels/core/activity.h"

namespace gptq {

Activity& Activity::of_process() {
  static Activity activity;
  return activity;
}

}  // namespace gptq
