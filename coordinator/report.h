#pragma once

// What a job tells of itself, all from its checkpoint: report.json, and the two documents made from that.

#include "storage/output/checkpoint.h"
#include "storage/output/model_writer.h"

namespace gptq {

/// Adds the reports and the model card to what the writer has, and moves it all into `output`. Returns report.json.
/// `layers` are the reports of all layers and of the ends.
OrderedJson publish_model(ModelWriter& writer, const ModelWeights& source, const Config& config, const JobRecord& job,
                          const std::vector<OrderedJson>& layers, const fs::path& output);

/// The part of report.json that `quantize --json` prints.
OrderedJson outcome_of(const OrderedJson& report);

/// Of a report that has a figure. Such as "KL 0.104 ± 0.006 from the original, ..., on 2032 held-out tokens of c4".
std::string describe_quality(const OrderedJson& report);
/// Empty if the activations fit float16.
std::string describe_overflow(const OrderedJson& report);

/// Such as "257 MiB before, 108 MiB after (42%)".
std::string describe_sizes(const OrderedJson& report);
/// The main facts, each with its label.
std::vector<std::pair<std::string, std::string>> summary_of(const OrderedJson& report);
/// Over the quantized modules of a layer's report.
double mean_error(const OrderedJson& layer, const char* key);
/// JSON has null in place of what is not finite.
double number_in(const OrderedJson& value);

/// One self-contained page.
std::string report_page(const OrderedJson& report);
/// `source_card` is the original's README.md, if any, whose licence is carried over.
std::string model_card(const OrderedJson& report, const std::string& source_card, const std::string& instructions);

}  // namespace gptq
