#include "coordinator/report/verdict.h"

#include "tests/support/program.h"

namespace gptq::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Optional;

/// For one layer with these errors, where plain rounding has 0.1.
std::optional<std::string> verdict_on(const std::vector<double>& errors, const OrderedJson& quality = {}) {
  const Architecture model = describe(tiny_llama({{"num_hidden_layers", 1}}));
  QuantizationLayout layout;
  layout.grids = {QuantizationLayout::LayerGrids(model.stages(0).size(), Grid{})};
  OrderedJson layer;
  for (const double error : errors)
    layer["modules"].push_back({{"bits", 4}, {"error", error}, {"plain_rounding_error", 0.1}});
  return why_broken(model, layout, {layer, {{"quality", quality}}});
}

TEST(Verdict, NeedsMostModulesToBeFarWorseThanRounding) {
  EXPECT_EQ(verdict_on({0.06, 0.15, 0.9}), std::nullopt);
  EXPECT_THAT(verdict_on({0.06, 0.3, 0.3}), Optional(HasSubstr("2 of its 3 modules")));
  EXPECT_THAT(verdict_on({0.06, NAN, NAN}), Optional(HasSubstr("2 of its 3 modules")));
}

TEST(Verdict, OrClosingFiguresThatSayTheModelIsDestroyed) {
  EXPECT_EQ(verdict_on({0.06}, {{"kl", 1.5}}), std::nullopt);
  EXPECT_THAT(verdict_on({0.06}, {{"kl", 7.5}}), Optional(HasSubstr("KL from the original is 7.5")));
  EXPECT_THAT(verdict_on({0.06}, {{"kl", nullptr}}), Optional(HasSubstr("KL")));
  EXPECT_EQ(verdict_on({0.06}, {{"relative_error", 0.2}}), std::nullopt);
  EXPECT_THAT(verdict_on({0.06}, {{"relative_error", 1.3}}), Optional(HasSubstr("off by 130%")));
}

using BrokenResult = WithProgram;

TEST_F(BrokenResult, IsAFailureEachTimeAndItsCheckpointStillExports) {
  overwrite_tensor(at("model"), "model.norm.weight", std::vector<float>(64, 40));  // a model that is sure of itself
  for (int attempt = 0; attempt < 2; ++attempt) {
    const Outcome outcome = run("quantize model --calibration tokens.jsonl -o out --bits 2");
    EXPECT_EQ(outcome.code, 1);
    EXPECT_THAT(outcome.errors(), ElementsAre(AllOf(HasSubstr("KL from the original"), HasSubstr("export out"))));
    EXPECT_FALSE(fs::exists(at("out/config.json")));
  }
  const Outcome exported = run("export out");
  EXPECT_EQ(exported.code, 0);
  EXPECT_THAT(exported.log, HasSubstr("warning: this model is broken"));
  EXPECT_GT(divergence_of("out"), 1);
}

}  // namespace
}  // namespace gptq::test
