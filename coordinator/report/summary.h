#pragma once

// The contents of report.json in words, for the log, the model card and report.html.

#include "model/description/json.h"

namespace gptq {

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
