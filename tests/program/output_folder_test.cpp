// What is true of an output folder: it is not stale, loses nothing of the user's, and gives nothing private away.

#include "storage/io/folder_lock.h"
#include "storage/tensors/safetensors.h"
#include "tests/support/job.h"
#include "tests/support/local_hub.h"

namespace gptq::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;

constexpr const char* kQuantize = "quantize model --calibration tokens.jsonl -o out ";

using OutputFolder = WithProgram;

TEST_F(OutputFolder, FollowsTheSourcesOtherFiles) {
  write("model/generation_config.json", "{}");
  write("model/chat_template.jinja", "old");
  quantize("out");
  write("model/generation_config.json", R"({"top_k": 5})");
  write("model/LICENSE", "added");
  fs::remove(at("model/chat_template.jinja"));
  EXPECT_EQ(quantize("out")["resumed_layers"], 3);
  EXPECT_EQ(read_file(at("out/generation_config.json")), R"({"top_k": 5})");
  EXPECT_EQ(read_file(at("out/LICENSE")), "added");
  EXPECT_THAT(list_files(at("out")),
              Not(testing::Contains(testing::AnyOf(HasSubstr("chat_template"), HasSubstr("~")))));
}

TEST_F(OutputFolder, FollowsTheHubToANewCommit) {
  LocalHub hub;
  hub.add_folder("owner/name", at("model"));
  for (const char digit : {'1', '2'}) {
    const std::string settings = fmt::format(R"({{"top_k": {}}})", digit);
    hub.add_file("owner/name", "generation_config.json", settings);
    hub.set_faults({.commit = std::string(40, digit)});
    const Outcome outcome = run("quantize owner/name --calibration tokens.jsonl -o out");
    ASSERT_EQ(outcome.code, 0) << outcome.log;
    EXPECT_EQ(read_file(at("out/generation_config.json")), settings);
  }
}

TEST_F(OutputFolder, IsNotResumedOnTheTokensOfAnotherTokenizer) {
  const std::string command = "quantize model --samples 4 --seq-len 40 -o out";
  ASSERT_EQ(run(command).code, 0);
  write("model/tokenizer.json", read_file(at("model/tokenizer.json")) + ' ');
  EXPECT_THAT(refusal("export out"), HasSubstr("the tokenizer changed"));
  for (const char* file : {"out/config.json", "out/.gptq-dist.json", "out/checkpoint/layer-0002.h5"}) {
    EXPECT_THAT(refusal(command), HasSubstr("the tokenizer was"));
    fs::remove(at(file));
  }
  EXPECT_THAT(refusal(command), HasSubstr("the tokenizer was"));
}

TEST_F(OutputFolder, SeesAFewChangedValuesInALargeSource) {
  // A shard of zeros that takes no room makes it large.
  TensorTable own = read_safetensors_header(File::open(at("model/model.safetensors")));
  Json shards{{"ballast", "ballast.safetensors"}};
  for (const auto& [name, tensor] : own) shards[name] = "layers.safetensors";
  const SafetensorsWriter ballast(at("model/ballast.safetensors"),
                                  {{"ballast", TensorInfo::of(DType::u8, {2 * kGiB})}});
  ballast.write("ballast", 2 * kGiB - 1, bytes_of("x"));
  fs::rename(at("model/model.safetensors"), at("model/layers.safetensors"));
  write("model/model.safetensors.index.json", Json{{"weight_map", shards}}.dump());
  quantize("out", "--recipe rtn");
  fs::last_write_time(at("model/layers.safetensors"), fs::file_time_type::clock::now());
  EXPECT_THAT(run(kQuantize + std::string("--recipe rtn")).log, HasSubstr("already holds"));

  // Between the first two of the places that are sampled.
  const Index unsampled = own.at("model.embed_tokens.weight").offset + 5000;
  flip_byte(at("model/layers.safetensors"), unsampled);
  EXPECT_THAT(refusal(kQuantize + std::string("--recipe rtn")), HasSubstr("changed in its embeddings"));
  fs::remove(at("out/.gptq-dist.json"));
  EXPECT_THAT(refusal("export out"), HasSubstr("changed in its embeddings"));
}

TEST_F(OutputFolder, NeverMixesASourceWithItsReplacement) {
  write_model(tiny_llama({{"num_hidden_layers", 200}}), at("model"));
  write_model(tiny_llama({{"num_hidden_layers", 200}}), at("other"), 1);
  Job job(at(""), "", program_, kQuantize);
  ASSERT_TRUE(eventually([&] { return fs::exists(at("out/checkpoint/layer-0000.h5")); }));
  fs::rename(at("other/model.safetensors"), at("model/model.safetensors"));
  EXPECT_THAT(job.wait().errors(), ElementsAre(HasSubstr("has changed while it was in use")));
  EXPECT_FALSE(fs::exists(at("out/config.json")));
}

TEST_F(OutputFolder, IsMendedWhenAFileIsMissingOrChanged) {
  quantize("out");
  const std::string weights = weights_of("out");
  fs::remove(at("out/tokenizer.json"));
  quantize("out");
  EXPECT_TRUE(fs::exists(at("out/tokenizer.json")));
  flip_byte(at("out/model.safetensors"), std::ssize(weights) - 50);
  fs::remove_all(at("out/checkpoint"));
  EXPECT_EQ(quantize("out")["resumed_layers"], 0);
  EXPECT_TRUE(weights_of("out") == weights);
}

TEST_F(OutputFolder, GivesItsFiguresAgainAlsoWithoutItsCheckpoint) {
  const Json first = quantize_on_text("out");
  ASSERT_FALSE(first["quality"].is_null());
  for (int rerun = 0; rerun < 2; ++rerun, fs::remove_all(at("out/checkpoint"))) {
    const Json again = quantize_on_text("out");
    for (const char* key : {"quality", "bytes", "tokens"}) EXPECT_EQ(again.at(key), first.at(key)) << key;
  }
  EXPECT_FALSE(fs::exists(at("out/checkpoint")));
  EXPECT_THAT(refusal(kQuantize + std::string("--bits 8")), HasSubstr("--bits was 4"));
}

TEST_F(OutputFolder, KeepsWhatTheUserMadeOrEdited) {
  write("model/generation_config.json", "{}");
  quantize("out");
  for (const char* file : {"out/model-backup.safetensors", "out/README.md", "out/generation_config.json"})
    write(file, "mine");
  for (int time = 0; time < 2; ++time) ASSERT_EQ(run("export out --format compressed-tensors").code, 0);
  for (const char* file : {"out/model-backup.safetensors", "out/README.md", "out/generation_config.json.~1~"})
    EXPECT_EQ(read_file(at(file)), "mine") << file;
  EXPECT_THAT(read_file(at("out/README.md.new")), HasSubstr("compressed-tensors"));
  EXPECT_FALSE(fs::exists(at("out/quantize_config.json")) || fs::exists(at("out/README.md.new.~1~")));
  EXPECT_THAT(run(kQuantize + std::string("--format compressed-tensors")).log, HasSubstr("already holds"));
}

TEST_F(OutputFolder, ThatHasNoManifestIsTakenUpWithoutCopies) {
  quantize("out");
  fs::remove(at("out/.gptq-dist.json"));
  EXPECT_EQ(quantize("out")["resumed_layers"], 3);
  EXPECT_THAT(list_files(at("out")), Not(testing::Contains(testing::AnyOf(HasSubstr("~"), HasSubstr(".new")))));
}

TEST_F(OutputFolder, KeepsItsModelWhenAChangeOfFormatFails) {
  quantize("out");
  const std::string config = read_file(at("out/config.json"));
  EXPECT_EQ(shell(fmt::format("ulimit -f 100; '{}' {} --format compressed-tensors", program_, kQuantize)).code, 1);
  EXPECT_EQ(read_file(at("out/config.json")), config);
  EXPECT_GT(divergence_of("out"), 0);
}

TEST_F(OutputFolder, KeepsItsFormatInAPlainExport) {
  quantize("out");
  ASSERT_EQ(run("export out --format compressed-tensors").code, 0);
  for (int time = 0; time < 2; ++time, fs::remove(at("out/.gptq-dist.json")))
    EXPECT_THAT(run("export out").log, HasSubstr("as compressed-tensors"));
}

TEST_F(OutputFolder, TakesOneExportAtATime) {
  quantize("out");
  fs::create_directories(at("copy/.gptq-dist-export"));
  std::optional<FolderLock> other(at("copy/.gptq-dist-export/lock"));
  EXPECT_THAT(refusal("export out -o copy"), HasSubstr("is working in copy"));
  other.reset();
  EXPECT_EQ(run("export out -o copy").code, 0);
  EXPECT_FALSE(fs::exists(at("copy/.gptq-dist-export")));
}

TEST_F(OutputFolder, IsFinishedAfterAKillBeforeItsClosingFile) {
  for (const std::string recipe : {"rtn", "default", "best"}) {
    quantize(recipe, "--recipe " + recipe);
    const std::string weights = weights_of(recipe);
    for (const char* file : {"config.json", "model.safetensors", ".gptq-dist.json", "checkpoint/layer-0003.h5"})
      fs::remove(at(recipe) / file);
    EXPECT_EQ(quantize(recipe, "--recipe " + recipe)["resumed_layers"], 3);
    EXPECT_TRUE(weights_of(recipe) == weights) << recipe;
  }
}

TEST_F(OutputFolder, GetsNothingPrivate) {
  const std::array secrets{"train.jsonl", "optimizer.pkl", "run.log", "trainer_state.json", "tokenizer_notes.txt"};
  for (const char* name : secrets) write(std::string("model/") + name, "secret");
  write("model/config.json", tiny_llama({{"_name_or_path", "/home/secret"}}).values().dump());
  write("model/tokenizer_config.json", R"({"name_or_path": "/home/secret", "legacy": false})");
  const Outcome outcome = run(kQuantize);
  ASSERT_EQ(outcome.code, 0) << outcome.log;
  for (const char* name : secrets) EXPECT_THAT(outcome.log, HasSubstr(name));
  EXPECT_EQ(shell("grep -r secret out").code, 1);
  EXPECT_THAT(read_file(at("out/tokenizer_config.json")), HasSubstr("legacy"));
}

TEST_F(OutputFolder, IsNoMoreReadableThanItsSource) {
  write("model/LICENSE", "for all");
  ASSERT_EQ(
      shell("chmod 600 model/model.safetensors && chmod 640 model/tokenizer.json && chmod 644 model/LICENSE").code, 0);
  ASSERT_EQ(shell(fmt::format("umask 022; '{}' {}", program_, kQuantize)).code, 0);
  EXPECT_EQ(shell("cd out && stat -c %a model.safetensors checkpoint tokenizer.json LICENSE").output,
            "600\n700\n640\n644\n");
}

TEST_F(OutputFolder, CarriesTheLicenceOverInAnyForm) {
  for (const std::string licence :
       {"license:\n- mit\n- other\n", "license: [mit, other]\n", "'license': \"cc by\"  # a\n",
        "license: other\nlicense_name: >-\n  long\n\n  name\n"}) {
    write("model/README.md", "---\nlanguage:\n- en\n" + licence + "datasets:\n- private\n---\n");
    quantize("out");
    EXPECT_THAT(read_file(at("out/README.md")), testing::StartsWith("---\n" + licence + "tags"));
  }
}

TEST_F(OutputFolder, IsNotMadeFromWeightsWhoseAdapterWouldBeDropped) {
  write("model/adapter_config.json", "{}");
  write("model/adapter_model.safetensors", "");
  EXPECT_THAT(refusal(kQuantize), AllOf(HasSubstr("adapter_model.safetensors"), HasSubstr("Merge")));
}

}  // namespace
}  // namespace gptq::test
