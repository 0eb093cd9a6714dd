#pragma once

// What `quantize`, its dry run and `fetch` all work out before they touch a weight.

#include "coordinator/data/calibration.h"
#include "coordinator/plan/plan.h"
#include "worker/quantize/layer_loop.h"

namespace gptq {

/// The config of a model that can be quantized.
Config read_source_config(ModelFiles& files);

void give_samples(QuantizeJob& job, CalibrationSet set);

Plan plan_quantizing(const Resources& resources, const QuantizeJob& job);

/// The plan of the whole command: the layer loop, self-written text, and the sensitivity passes with any widths that
/// they may choose.
Plan plan_all_work(const Resources& resources, const QuantizeOptions& options, const QuantizeJob& job,
                   bool writes_samples);

/// Runs the layer loop with no weights to read and nowhere to write.
void rehearse_quantizing(Worker worker, const QuantizeJob& job, const Placement& placement, PhaseMeter& meter);

/// The disk space of the quantized model and its checkpoint together.
Index output_bytes(const Architecture& model, const QuantizationLayout& layout);

}  // namespace gptq
