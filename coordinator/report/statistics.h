#pragma once

#include "storage/export/model_writer.h"

namespace gptq {

/// The zeros and the quantizers of what the writer has written, as in report.json.
OrderedJson count_statistics(const ModelWriter& writer, const Architecture& model, const QuantizationLayout& layout);

/// The totals of those statistics, each with its label.
std::vector<std::pair<std::string, std::string>> describe_statistics(const OrderedJson& statistics);

/// Logs the totals, and each module's figures if the model is pruned or has quantized activations.
void log_statistics(const OrderedJson& statistics);

}  // namespace gptq
