#pragma once

// What the programs that load a result do with it. tests/loaders/ holds this against transformers and vLLM, and
// docs/loaders.md names their versions.

#include "model/description/quantization_layout.h"

namespace gptq {

/// Whether `loader`, such as "vllm", is among those that --loader means by `chosen`. Empty means vLLM and transformers.
bool is_target(std::string_view loader, std::string_view chosen);

/// A result as loaders see it.
class Loading {
 public:
  /// `format` is as in --format. `will_mix` says that a sensitivity pass has yet to give the modules different widths.
  Loading(std::string format, const Architecture& model, const QuantizationLayout& layout, bool will_mix = false);

  /// In the `wanted` format, or if that is empty in the one that most of the targets load. Throws an InputError if a
  /// target would misread it, or if one that the user named cannot load it.
  static Loading choose(const std::string& wanted, const std::string& chosen_loader, const Architecture& model,
                        const QuantizationLayout& layout, bool will_mix = false);

  [[nodiscard]] const std::string& format() const { return format_; }
  /// Whether `choose` accepts it.
  [[nodiscard]] bool suits(std::string_view chosen_loader) const { return obstacle(chosen_loader) == nullptr; }
  /// The loaders that cannot take it, each with its reason, such as "TGI (3 bits)".
  [[nodiscard]] std::vector<std::string> refusals() const;
  void warn() const;
  /// For vLLM and transformers: "loads", "fails" or "misreads".
  [[nodiscard]] OrderedJson outcomes() const;
  /// Markdown for the model card, with PATH for the folder.
  [[nodiscard]] std::string instructions(const Architecture& model, bool needs_bf16) const;

  struct Objection {
    enum Kind : std::uint8_t { fails, misreads };

    std::string_view loader;
    Kind kind;
    std::string_view reason;
    std::string patch;  ///< Python that makes transformers load it rightly, if there is any.
  };

 private:
  [[nodiscard]] const Objection* obstacle(std::string_view chosen_loader) const;
  [[nodiscard]] bool is_loaded_by(std::string_view loader) const;

  std::string format_;
  std::vector<Objection> objections_;
};

/// The numbers of GPUs that a server can split the result over.
std::vector<Index> tensor_parallel_sizes(const Architecture& model, const QuantizationLayout& layout);

}  // namespace gptq
