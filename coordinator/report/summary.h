#pragma once

// The contents of report.json in words, for the log, the model card and report.html.

#include "model/description/json.h"

namespace gptq {

/// The quality figure in words, such as "KL 0.104 ± 0.006 from the original, ..., on 2032 held-out tokens of c4". The
/// report must have one.
std::string describe_quality(const OrderedJson& report);
/// A warning that the activations pass float16's range, or nothing if they do not.
std::string describe_overflow(const OrderedJson& report);

/// Such as "257 MiB before, 108 MiB after (42%)".
std::string describe_sizes(const OrderedJson& report);
/// The main facts, each with its label.
std::vector<std::pair<std::string, std::string>> summary_of(const OrderedJson& report);
/// The mean of an error over the quantized modules of a layer's report.
double mean_error(const OrderedJson& layer, const char* key);
/// A number from a report, in which null stands for one that is not finite.
double number_in(const OrderedJson& value);

/// report.html, which is one self-contained page.
std::string report_page(const OrderedJson& report);
/// `source_card` is the original's README.md, if any, whose licence is carried over.
std::string model_card(const OrderedJson& report, const std::string& source_card, const std::string& instructions);

}  // namespace gptq
