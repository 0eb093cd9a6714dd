#pragma once

#include "model/description/quantization_layout.h"
#include "model/description/tokens.h"
#include "storage/checkpoint/hdf5_file.h"

namespace gptq {

/// All that a job has settled before its first layer, or before a sensitivity pass.
struct JobRecord {       // NOLINT(bugprone-exception-escape): in making a null JSON value
  OrderedJson settings;  ///< Whatever decides the result, under names fit for a message.
  OrderedJson about;     ///< What else `status`, `export` and the reports need.
  QuantizationLayout layout;
  Samples samples;
  Samples held_out;

  /// The sensitivity passes that have yet to run. Until they have, the layout is provisional.
  [[nodiscard]] OrderedJson passes_left() const {
    return awaits_sensitivity_pass() ? about["surveys"] : OrderedJson::array();
  }
  [[nodiscard]] bool awaits_sensitivity_pass() const { return about.contains("surveys"); }
};

void write_job(Hdf5File& file, const JobRecord& job);
JobRecord read_job(const Hdf5File& file);

/// A hash of all that decides the result.
std::string fingerprint_of(const JobRecord& job);

/// Throws an InputError that names each setting that differs.
void check_same_job(const OrderedJson& recorded, const OrderedJson& settings, const fs::path& output);

/// Tells one set of samples from another.
std::string digest_of(const Samples& samples);

}  // namespace gptq
