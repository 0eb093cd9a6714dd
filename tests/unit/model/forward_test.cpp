#include "coordinator/job/read_ahead.h"
#include "kernels/cpu/cpu_backend.h"
#include "storage/tensors/safetensors.h"
#include "tests/support/program.h"
#include "worker/inference/evaluate.h"
#include "worker/inference/generate.h"
#include "worker/inference/own_texts.h"

namespace gptq::test {
namespace {

std::vector<std::string> folders_in(const fs::path& parent) {
  std::vector<std::string> folders;
  for (const auto& entry : fs::directory_iterator(parent)) folders.push_back(entry.path());
  std::ranges::sort(folders);
  return folders;
}

std::vector<std::string> model_folders() {
  const char* others = std::getenv("GPTQ_MODEL_FIXTURES");
  return folders_in(others != nullptr ? others : fixtures() / "models");
}

std::string folder_name(const testing::TestParamInfo<std::string>& test) {
  return fs::path(test.param).filename();
}

class ForwardPass : public WithProgram, public testing::WithParamInterface<std::string> {
 protected:
  ForwardPass() { backend_->reserve(kGiB); }

  template <class T>
  static std::vector<T> expected(const std::string& name) {
    const File file = File::open(fs::path(GetParam()) / "expected.safetensors");
    const TensorInfo tensor = read_safetensors_header(file).at(name);
    std::vector<T> values(tensor.bytes / sizeof(T));
    file.read(tensor.offset, std::as_writable_bytes(std::span(values)));
    return values;
  }

  /// Of all samples, which must be in order of falling length and fit one chunk.
  std::vector<float> logits_of(const Samples& samples, const std::string& folder = GetParam()) {
    const auto files = open_model(folder, "");
    const ModelWeights weights(*files, read_config(*files));
    const Worker worker{*backend_, alone_};
    const auto feed = open_feed(*backend_, &weights);
    const ModelToScore scored{weights.model(), weights.layout()};
    const auto states = run_layers(worker, scored, samples, {}, *feed, [] {});
    const Stage head = model_.head();
    const DeviceMatrix logits = backend_->allocate(DType::f32, token_count(samples), head.result_width);
    states->forward().run(head, receive_weights(worker, *feed, head, {weights.layout().type}, DType::f32), {},
                          states->pass(kResidual, model_.residual_width(), Access::read).next(), logits);
    return backend_->values_of(logits);
  }

  /// In model/, so that a rewritten model is not rounded to 16 bits.
  void copy_as_float32() const {
    TensorTable tensors;
    for (const auto& [name, tensor] : weights_.store().table())
      tensors[name] = TensorInfo::of(DType::f32, tensor.shape);
    const SafetensorsWriter writer(at("model/model.safetensors"), tensors);
    for (const auto& [name, tensor] : tensors) {
      std::vector<float> values(tensor.bytes / sizeof(float));
      weights_.store().read(name, 0, view_of(values));
      writer.write(name, 0, view_of(values).span());
    }
    write("model/config.json", read_file(files_->path("config.json")));
  }

  std::unique_ptr<Backend> backend_ = make_cpu_backend(2);
  Communicator alone_;
  std::unique_ptr<ModelFiles> files_ = open_model(GetParam(), "");
  Architecture model_ = describe(read_config(*files_));
  ModelWeights weights_{*files_, read_config(*files_)};
};

float largest_difference(std::span<const float> found, std::span<const float> wanted) {
  float largest = 0;
  for (std::size_t i = 0; i < found.size(); ++i)
    largest = std::isnan(found[i]) ? INFINITY : std::max(largest, std::abs(found[i] - wanted[i]));
  return largest;
}

float relative_error(std::vector<float> found, const std::vector<float>& wanted) {
  const auto size = [](const std::vector<float>& values) {
    return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0F));
  };
  std::ranges::transform(found, wanted, found.begin(), std::minus());
  return size(found) / size(wanted);
}

TEST_P(ForwardPass, LogitsMatchTransformers) {
  const auto wanted = expected<float>("logits");
  const auto found = logits_of({expected<Token>("input_ids")});
  ASSERT_EQ(found.size(), wanted.size());
  RecordProperty("largest_difference", fmt::format("{}", largest_difference(found, wanted)));
  EXPECT_LT(largest_difference(found, wanted), 1e-3);
}

TEST_P(ForwardPass, ActivationsThatWaitOnDiskGiveTheSameStates) {
  const Samples samples{expected<Token>("input_ids")};
  const ModelToScore scored{weights_.model(), weights_.layout()};
  const auto last_states = [&](const Placement& placement) {
    const auto feed = open_feed(*backend_, &weights_);
    const auto states = run_layers({*backend_, alone_}, scored, samples, placement, *feed, [] {});
    ChunkPass residual = states->pass(kResidual, model_.residual_width(), Access::read);
    const DeviceMatrix rows = backend_->allocate(DType::f32, token_count(samples), model_.residual_width());
    backend_->copy(residual.next(), rows);
    return backend_->values_of(rows);
  };
  EXPECT_TRUE(last_states({.device_chunks = 0, .scratch = at("")}) == last_states({}));
}

TEST_P(ForwardPass, WithoutRoundingNoTransformChangesTheLogits) {
  copy_as_float32();
  write("tokens.jsonl", as_json_lines(random_samples({30, 30, 30, 17}, 48)));
  for (const std::string options : {"--recipe=best", "--equalize", "--activations=tensor"}) {
    quantize("out" + options, options + " --skip .");
    EXPECT_FALSE(weights_of("out" + options) == weights_of("model"));
    EXPECT_LT(
        largest_difference(logits_of({expected<Token>("input_ids")}, at("out" + options)), expected<float>("logits")),
        1e-3)
        << options;
  }
}

TEST_P(ForwardPass, EveryRecipeKeepsThemCloseAtEightBits) {
  copy_as_float32();
  write("tokens.jsonl", as_json_lines(random_samples(std::vector<Index>(12, 40), 48)));
  for (const std::string recipe : {"default", "best", "classic", "rtn", "default --activations token"}) {
    fs::remove_all(at("out"));
    quantize("out", "--bits 8 --group-size 8 --recipe " + recipe, recipe == "best" ? 2 : 0);
    const float error = relative_error(logits_of({expected<Token>("input_ids")}, at("out")), expected<float>("logits"));
    const double most = model_.largest_router().experts > 0 ? 0.2 : 0.1;  // a token may change its experts
    EXPECT_THAT(error, testing::AllOf(testing::Gt(1e-4), testing::Lt(most))) << recipe;
  }
}

TEST_P(ForwardPass, SamplesOfOtherLengthsDoNotSeeEachOther) {
  const Tokens whole = expected<Token>("input_ids");
  const Tokens start(whole.begin(), whole.begin() + 9);
  const auto found = logits_of({Tokens(whole.rbegin(), whole.rend()), Tokens(9, 3), start, {1}});
  const Index width = model_.head().result_width;
  const auto of_start = std::span(found).subspan((whole.size() + 9) * width, 9 * width);
  EXPECT_LT(largest_difference(of_start, model_.is_causal() ? expected<float>("logits") : logits_of({start})), 1e-3);
}

TEST_P(ForwardPass, GreedyDecodingTakesTheLikeliestTokensOfTheWholePass) {
  if (!model_.is_causal()) GTEST_SKIP() << "it writes no text";
  Tokens text = expected<Token>("input_ids");
  text.resize(9);
  {
    const auto feed = open_feed(*backend_, &weights_);
    Decoder decoder({*backend_, alone_}, model_, weights_.layout(), *feed, 40, Decoder::Texts::one);
    Generator generator(*backend_, decoder, text, {});
    while (text.size() < 40) text.push_back(generator.next());
  }
  const auto logits = logits_of({text});
  for (Index row = 8; row < 39; ++row) {
    const auto own = std::span(logits).subspan(row * model_.vocabulary, model_.vocabulary);
    EXPECT_NEAR(own[text[row + 1]], std::ranges::max(own), 1e-3) << row;
  }
}

// Under the right distribution, Σ (log p(token) + entropy) stays within a few standard deviations of zero. Tokens
// drawn with a wrong cache are far less likely under the whole pass.
TEST_P(ForwardPass, TextWrittenWithTheCacheFollowsTheWholePass) {
  if (!model_.is_causal()) GTEST_SKIP() << "it writes no text";
  const WritingJob job{model_, weights_.layout().type, Samples(12, {1, 2}), 40, 5};
  const Samples texts =
      write_texts({*backend_, alone_}, job, *open_feed(*backend_, &weights_), [](double /*fraction*/) {});
  ASSERT_EQ(token_count(texts), 12 * 40);
  EXPECT_NE(texts[0], texts[1]);
  EXPECT_EQ(texts[3][1], 2);

  const auto logits = logits_of(texts);
  double surprise = 0;
  double variance = 0;
  for (Index row = 0; row < token_count(texts); ++row) {
    if (row % 40 == 0 || row % 40 == 39) continue;
    const auto own = std::span(logits).subspan(row * model_.vocabulary, model_.vocabulary);
    std::array<double, 3> moments{};
    for (const double logit : own)
      moments = {moments[0] + std::exp(logit), moments[1] + std::exp(logit) * logit,
                 moments[2] + std::exp(logit) * logit * logit};
    surprise += own[texts[row / 40][row % 40 + 1]] - moments[1] / moments[0];
    variance += moments[2] / moments[0] - std::pow(moments[1] / moments[0], 2);
  }
  EXPECT_LT(std::abs(surprise), 4 * std::sqrt(variance));
}

INSTANTIATE_TEST_SUITE_P(Fixtures, ForwardPass, testing::ValuesIn(model_folders()), folder_name);

using WrittenByAnotherTool = ForwardPass;

// Their loaders unpack to 16 bits. A code or a zero point that is off by one gives errors of 0.1 and more.
TEST_P(WrittenByAnotherTool, GivesTheLogitsOfThatToolsLoader) {
  ASSERT_TRUE(weights_.layout().usual_grid(model_).has_value());
  EXPECT_LT(relative_error(logits_of({expected<Token>("input_ids")}), expected<float>("logits")), 0.01);
}

TEST_P(WrittenByAnotherTool, IsDecodedAsASourceUnlessItIsGptq) {
  write("tokens.jsonl", as_json_lines(random_samples({30}, 48)));
  const std::string command = fmt::format("quantize '{}' -o out --calibration tokens.jsonl --skip .", GetParam());
  if (GetParam().contains("gptqmodel")) {
    EXPECT_THAT(refusal(command), HasSubstr("already quantized"));
    return;
  }
  ASSERT_EQ(run(command).code, 0);
  EXPECT_THAT(read_file(at("out/config.json")), Not(HasSubstr("quantization_config")));
  EXPECT_THAT(weights_of("out"), Not(HasSubstr("_scale")));
  const float most = GetParam().contains("w8a8") ? 0.06 : 0.01;  // its loader rounds the activations too
  EXPECT_LT(relative_error(logits_of({expected<Token>("input_ids")}, at("out")), expected<float>("logits")), most);
}

INSTANTIATE_TEST_SUITE_P(Fixtures, WrittenByAnotherTool, testing::ValuesIn(folders_in(fixtures() / "quantized")),
                         folder_name);

}  // namespace
}  // namespace gptq::test
