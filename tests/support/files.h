#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>

#include "kernels/core/error.h"
#include "model/description/config.h"
#include "model/tokenizer/tokenizer.h"
#include "storage/io/file.h"

namespace gptq::test {

using testing::HasSubstr;
using testing::Not;

inline fs::path fixtures() {
  return GPTQ_FIXTURES;
}

/// A test with a folder of its own.
class InFolder : public testing::Test {
 protected:
  InFolder();
  ~InFolder() override;

  [[nodiscard]] fs::path at(const std::string& name) const { return folder_ / name; }
  /// Returns the file's path.
  fs::path write(const std::string& name, std::string_view contents) const;

 private:
  fs::path folder_;
};

/// Sets a variable, for this process and those it starts, until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(std::string name, const std::string& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  std::string name_;
  std::optional<std::string> before_;
};

/// The message of the InputError that `action` must throw.
std::string refusal_of(const std::function<void()>& action);

/// Small models whose widths suit every grid, with `changes` merged in.
Config tiny_llama(const OrderedJson& changes = OrderedJson::object());
Config tiny_falcon(const OrderedJson& changes = OrderedJson::object());

/// Random weights, and a tokenizer that fits them.
void write_model(const Config& config, const fs::path& folder, unsigned seed = 0);

/// Overwrites the first elements of a tensor of `folder`/model.safetensors.
void overwrite_tensor(const fs::path& folder, const std::string& name, std::vector<float> values);

Samples random_samples(const std::vector<Index>& lengths, int vocabulary = 500);
std::string as_json_lines(const Samples& samples);

Tokenizer tokenizer_named(const std::string& fixture);

/// Seeded words, a few on each line.
std::string some_text(Index bytes);
std::string gzipped(const std::string& text);

/// Asks again and again, for up to a minute.
bool eventually(const std::function<bool()>& holds);

void flip_byte(const fs::path& file, Index offset);

}  // namespace gptq::test
