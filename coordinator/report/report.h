#pragma once

// What a job tells of itself, all from its checkpoint: report.json, and the two documents made from that.

#include "coordinator/report/summary.h"
#include "storage/checkpoint/checkpoint.h"
#include "storage/export/model_writer.h"

namespace gptq {

/// Adds the reports and the model card to what the writer has, and moves it all into `output`. Returns report.json.
/// `layers` are the reports of all layers and of the ends.
OrderedJson publish_model(ModelWriter& writer, const ModelWeights& source, const Config& config, const JobRecord& job,
                          const std::vector<OrderedJson>& layers, const fs::path& output);

/// The part of report.json that `quantize --json` prints.
OrderedJson outcome_of(const OrderedJson& report);

}  // namespace gptq
