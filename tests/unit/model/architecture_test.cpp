#include "model/description/architecture.h"

#include "coordinator/data/calibration.h"
#include "coordinator/recipe/choices.h"
#include "coordinator/recipe/loaders.h"
#include "storage/formats/packed_format.h"
#include "tests/support/files.h"

namespace gptq::test {
namespace {

using testing::ElementsAre;

Config legacy_falcon_40b() {
  return {{{"model_type", "RefinedWeb"},
           {"auto_map", {{"AutoConfig", "configuration_RW.RWConfig"}}},
           {"hidden_size", 8192},
           {"n_head", 128},
           {"n_head_kv", 8},
           {"n_layer", 60},
           {"parallel_attn", true},
           {"vocab_size", 65024}},
          "config.json"};
}

Config falcon_7b() {
  return tiny_falcon({{"hidden_size", 4544},
                      {"num_attention_heads", 71},
                      {"num_kv_heads", 71},
                      {"num_hidden_layers", 32},
                      {"vocab_size", 65024}});
}

TEST(Configs, AnyValueOfAWrongTypeIsPassedOverOrRefusedByName) {
  int refusals = 0;
  for (const auto& folder : fs::directory_iterator(fixtures() / "models")) {
    const auto sound = OrderedJson::parse(read_file(folder.path() / "config.json"));
    for (const auto& [key, value] : sound.items()) {
      for (const char* wrong : {"null", "[{}]"}) {
        OrderedJson values = sound;
        values[key] = OrderedJson::parse(wrong);
        try {
          describe({values, "config.json"});
        } catch (const InputError& error) {
          EXPECT_THAT(error.what(), HasSubstr("config.json")) << key;
          ++refusals;
        }
      }
    }
  }
  EXPECT_GT(refusals, 200);
}

TEST(Falcon, LegacyConfigIsReadAndRewrittenForTodaysLoaders) {
  const Architecture model = describe(legacy_falcon_40b());
  EXPECT_EQ(model.layers, 60);
  EXPECT_EQ(model.stages(0)[0].outputs(), 9216);
  EXPECT_EQ(model.stages(0)[1].norm, "ln_mlp");
  EXPECT_EQ(Json(modernized(legacy_falcon_40b()).values()), Json::parse(R"({
    "model_type": "falcon", "architectures": ["FalconForCausalLM"], "hidden_size": 8192, "num_attention_heads": 128,
    "num_kv_heads": 8, "num_hidden_layers": 60, "parallel_attn": true, "vocab_size": 65024, "multi_query": true,
    "new_decoder_architecture": true, "num_ln_in_parallel_attn": 2})"));
}

TEST(Falcon, MultiQueryHasOneKeyValueHeadAndOneHessianForBothBranches) {
  EXPECT_EQ(modernized(falcon_7b()).values()["num_kv_heads"], 1);
  EXPECT_EQ(describe(falcon_7b()).stages(0)[0].outputs(), 4672);
  EXPECT_TRUE(describe(falcon_7b()).stages(0)[1].same_input_as_previous);
  EXPECT_FALSE(describe(legacy_falcon_40b()).stages(0)[1].same_input_as_previous);
}

TEST(Config, OldAndNewSpellingsOfRopeAgree) {
  const auto frequencies = [](const OrderedJson& changes) {
    return std::get<Attention>(describe(tiny_llama(changes)).kinds[0].branches[0]).rotary->frequencies;
  };
  const auto modern = frequencies({{"rope_parameters", {{"rope_type", "linear"}, {"factor", 2}, {"rope_theta", 500}}}});
  EXPECT_EQ(frequencies({{"rope_theta", 500}, {"rope_scaling", {{"type", "linear"}, {"factor", 2}}}}), modern);
  EXPECT_NE(frequencies({{"rope_theta", 500}}), modern);
}

TEST(Config, WhatIsNotImplementedOrMakesNoSenseIsRefusedByName) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {R"({"model_type": "mamba"})", "bloom, deepseek_v3"},
      {R"({"rope_scaling": {"rope_type": "longrope", "factor": 2}})", "longrope"},
      {R"({"rope_scaling": {"rope_type": "yarn", "factor": 2, "warp": 0.7}})", "warp"},
      {R"({"rope_scaling": {"rope_type": "linear"}})", "factor"},
      {R"({"hidden_act": "mish"})", "hidden_act"},
      {R"({"is_causal": false})", "is_causal"},
      {R"({"hidden_size": null})", "'hidden_size' is missing"},
      {R"({"hidden_size": "64"})", "whole number"},
      {R"({"num_attention_heads": 0})", "num_attention_heads"},
      {R"({"num_key_value_heads": 3})", "do not divide"},
      {R"({"head_dim": 7})", "even"},
      {R"({"num_hidden_layers": 1000000})", "limits"},
  };
  for (const auto& [changes, named] : cases) {
    EXPECT_THAT(refusal_of([text = changes] { describe(tiny_llama(OrderedJson::parse(text))); }), HasSubstr(named));
  }
  EXPECT_THAT(refusal_of([] { describe(tiny_falcon({{"n_head", 8}})); }), HasSubstr("newer name"));
  EXPECT_THAT(refusal_of([] { parse_json(std::string(100000, '['), "deep.json"); }), HasSubstr("nested"));
}

TEST(Config, TakesPythonsInfinityOutsideStrings) {
  const Config config = parse_config(R"({"name": "\" Infinity", "limit": [0, Infinity]})", "config.json");
  EXPECT_EQ(config.text("name"), "\" Infinity");
  EXPECT_EQ(config.values()["limit"][1]["__float__"], "Infinity");
}

TEST(Config, OptionsOfOtherFamiliesHaveNoEffectAndAreNamed) {
  const Architecture model = describe(tiny_llama({{"partial_rotary_factor", 0.5}, {"sliding_window", 16}}));
  EXPECT_THAT(model.ignored_options, ElementsAre("partial_rotary_factor", "sliding_window"));
  const auto& attention = std::get<Attention>(model.kinds[0].branches[0]);
  EXPECT_EQ(attention.window, 0);
  EXPECT_EQ(2 * std::ssize(attention.rotary.value().frequencies), attention.heads.head_size);
}

std::vector<Index> splits_of(const Config& config, int group_size, int bits = 4) {
  const QuantizeJob job = outline_job({.bits = bits, .group_size = group_size}, describe(config), DType::bf16);
  return tensor_parallel_sizes(job.model, job.layout);
}

TEST(Grid, DefaultGroupIsTheLargestThatDividesEveryWidth) {
  EXPECT_EQ(default_group_size(describe(legacy_falcon_40b())), 128);
  EXPECT_EQ(default_group_size(describe(falcon_7b())), 64);
  EXPECT_EQ(default_group_size(describe(tiny_llama({{"intermediate_size", 96}}))), 32);
  EXPECT_THAT(refusal_of([] { splits_of(falcon_7b(), 128); }), HasSubstr("These do: 64, 32, -1"));
  EXPECT_THAT(refusal_of([] { splits_of(tiny_llama({{"num_key_value_heads", 1}}), 32, 3); }), HasSubstr("k_proj"));
}

TEST(Grid, TensorParallelSizesKeepHeadsAndGroupsWhole) {
  EXPECT_THAT(splits_of(legacy_falcon_40b(), 128), ElementsAre(1, 2, 4, 8, 16));
  EXPECT_THAT(splits_of(falcon_7b(), 64), ElementsAre(1));
  const Config config = tiny_llama({{"hidden_size", 512}, {"intermediate_size", 384}});
  EXPECT_THAT(splits_of(config, 128), ElementsAre(1));
  EXPECT_THAT(splits_of(config, 64), ElementsAre(1, 2));
}

TEST(Calibration, DefaultsFollowTheModel) {
  const auto chosen = [](const Config& config) {
    const Calibration calibration = choose_calibration({}, describe(config));
    return fmt::format("{} {}x{}", calibration.name, calibration.shape.count, calibration.shape.length);
  };
  EXPECT_EQ(chosen(legacy_falcon_40b()), "c4 128x2048");
  EXPECT_EQ(chosen(falcon_7b()), "c4 128x2048");
  EXPECT_EQ(chosen(tiny_llama({{"intermediate_size", 1536}, {"max_position_embeddings", 131072}})), "self 64x512");
  EXPECT_EQ(chosen(tiny_llama()), "self 32x256");
}

}  // namespace
}  // namespace gptq::test
