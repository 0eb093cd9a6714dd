#include <random>

#include "storage/tensors/tensor_store.h"
#include "tests/fuzz/readers.h"
#include "tests/support/local_hub.h"
#include "tests/support/program.h"
#include "tests/support/pytorch_writer.h"

namespace gptq::test {
namespace {

std::string sample_file(const std::string& name) {
  return read_file(fixtures() / "pytorch" / name);
}

class Pytorch : public WithProgram {
 protected:
  /// Each tensor's type, shape and bytes.
  std::map<std::string, std::string> tensors_in(const std::string& file, const std::string& contents) {
    fs::remove_all(at("read"));
    const auto files = open_model(write("read/" + file, contents).parent_path(), "");
    const TensorStore store(*files);
    std::map<std::string, std::string> tensors;
    for (const auto& [name, info] : store.table()) {
      std::string& text = tensors[name] = fmt::format("{} {} ", info.dtype, info.shape);
      store.stream(name, [&](Index /*offset*/, std::span<const std::byte> bytes) {
        text += fmt::format("{:02x}", fmt::join(bytes, ""));
      });
    }
    return tensors;
  }
};

TEST_F(Pytorch, BothFormsGiveTheTensorsThatWereSaved) {
  const auto wanted = tensors_in("model.safetensors", sample_file("expected.safetensors"));
  ASSERT_EQ(wanted.size(), 12);
  for (const char* name : {"zip.bin", "zip_protocol_4.bin", "legacy.bin"})
    EXPECT_EQ(tensors_in("pytorch_model.bin", sample_file(name)), wanted) << name;
}

TEST_F(Pytorch, CodeAndCutFilesAreRefused) {
  const auto refusal_for = [&](const std::string& contents) {
    return refusal_of([&] { tensors_in("pytorch_model.bin", contents); });
  };
  EXPECT_THAT(refusal_for(sample_file("with_code.bin")), HasSubstr("asks for 'pathlib."));
  for (const std::string& whole : {sample_file("zip.bin"), sample_file("legacy.bin")}) {
    for (const std::size_t kept : {std::size_t{10}, std::size_t{500}, whole.size() - 30})
      EXPECT_THAT(refusal_for(whole.substr(0, kept)), HasSubstr("cut short"));
  }
  EXPECT_THAT(refusal_for(some_text(100)), HasSubstr("not a file that torch.save wrote"));
}

TEST(Readers, TakeOrRefuseEveryMutatedFile) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (const char* name :
       {"pytorch/zip.bin", "pytorch/legacy.bin", "pytorch/expected.safetensors", "tokenizers/llama3/tokenizer.json"}) {
    const std::string intact = read_file(fixtures() / name);
    ASSERT_TRUE(try_to_read(intact));
    int taken = 0;
    for (int round = 0; round < 1000; ++round) {
      std::string mutated = intact;
      for (int change = 0; change <= round % 3; ++change)
        mutated[random() % mutated.size()] = intact[random() % intact.size()];
      ASSERT_NO_THROW(taken += try_to_read(mutated) ? 1 : 0) << name << ", round " << round;
    }
    EXPECT_LT(taken, 1000) << name;
  }
}

/// Falcon-40B as it was published, but narrow.
class Falcon40b : public WithProgram {
 protected:
  Falcon40b() {
    const Config legacy({{"model_type", "RefinedWeb"},
                         {"hidden_size", 64},
                         {"n_head", 4},
                         {"n_head_kv", 2},
                         {"n_layer", 60},
                         {"parallel_attn", true},
                         {"vocab_size", 512},
                         {"torch_dtype", "bfloat16"}},
                        "config.json");
    write_model(legacy, at("model"));
    fs::copy(at("model"), at("published"));
    convert_to_pytorch_shards(at("published"), 9);
    hub_.add_folder("tiiuae/falcon-40b", at("published"));
    std::string c4;
    for (int i = 0; i < 300; ++i) c4 += Json{{"text", some_text(400 + i)}}.dump() + '\n';
    hub_.add_file("datasets/allenai/c4", "en/c4-train.00000-of-01024.json.gz", gzipped(c4));
  }

  LocalHub hub_;
};

TEST_F(Falcon40b, FourRanksQuantizeItByItsShortName) {
  const Outcome outcome = run("quantize falcon-40b", 4);
  ASSERT_EQ(outcome.code, 0) << outcome.log;
  EXPECT_EQ(Json::parse(read_file(at("falcon-40b-gptq/config.json")))["model_type"], "falcon");
  EXPECT_LT(divergence_of("falcon-40b-gptq"), 0.1);  // sixty layers add up to about 0.05
}

TEST_F(Falcon40b, FetchPreparesItAndC4ForANodeWithNoNetwork) {
  const std::string options = " --calibration c4 --samples 4 --seq-len 128";
  ASSERT_EQ(run("fetch falcon-40b" + options).code, 0);
  hub_.stop();
  const Outcome outcome = run("quantize falcon-40b" + options);
  ASSERT_EQ(outcome.code, 0) << outcome.log;
  EXPECT_THAT(outcome.log, HasSubstr("512 tokens, from c4"));
  ASSERT_EQ(run("quantize model" + options).code, 0);
  EXPECT_TRUE(weights_of("falcon-40b-gptq") == weights_of("model-gptq"));
}

}  // namespace
}  // namespace gptq::test
