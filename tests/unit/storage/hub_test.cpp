#include "storage/corpus/data_sets.h"
#include "storage/io/model_files.h"
#include "tests/support/local_hub.h"

namespace gptq::test {
namespace {

using testing::Field;

class HubClient : public InFolder {
 protected:
  HubClient() {
    hub_.add_file("owner/name", "config.json", "{}");
    hub_.add_file("owner/name", "model.safetensors", weights_);
  }

  static std::string fetched(const std::string& file) {
    return read_file(open_model("owner/name", "main")->path(file));
  }
  [[nodiscard]] fs::path cached(const std::string& name) const { return at("hf/hub/models--owner--name") / name; }

  ScopedVariable home_{"HF_HOME", at("hf")};
  ScopedVariable cache_{"HF_HUB_CACHE", ""};
  ScopedVariable token_{"HF_TOKEN", ""};
  LocalHub hub_;
  std::string weights_ = some_text(200000);
};

TEST_F(HubClient, FillsTheStandardCacheAndDownloadsOnce) {
  EXPECT_EQ(fetched("config.json"), "{}");
  EXPECT_EQ(read_file(cached("refs/main")), LocalHub::kCommit);
  // `git hash-object` of "{}".
  EXPECT_EQ(fs::read_symlink(cached("snapshots") / LocalHub::kCommit / "config.json"),
            "../../blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b");
  EXPECT_TRUE(fetched("model.safetensors") == weights_);
  EXPECT_TRUE(fetched("model.safetensors") == weights_);
  EXPECT_EQ(hub_.downloads().size(), 1);
}

TEST_F(HubClient, UsesTheCacheOfflineOrWhenTheHubIsDown) {
  fetched("config.json");
  hub_.stop();
  EXPECT_EQ(fetched("config.json"), "{}");
  EXPECT_THAT(refusal_of([] { open_model("owner/other", "main"); }), HasSubstr("cannot fetch"));
  const ScopedVariable offline("HF_HUB_OFFLINE", "Yes");
  EXPECT_EQ(fetched("config.json"), "{}");
  EXPECT_THAT(refusal_of([] { open_model("owner/other", "main"); }), HasSubstr("HF_HUB_OFFLINE"));
}

TEST_F(HubClient, WaitsAsLongAsABusyHubAsks) {
  for (const auto& [status, name, value] :
       {std::tuple{429, "RateLimit", R"("api";r=0;t=1)"}, {503, "Retry-After", "1"}}) {
    hub_.set_faults({.status = status, .answers = 1, .headers = {{name, value}}});
    const auto start = std::chrono::steady_clock::now();
    EXPECT_EQ(fetched("config.json"), "{}");
    EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::seconds(1)) << name;
  }
}

TEST_F(HubClient, UsesTheCacheWhenTheHubRefusesAndElsePassesItsWordsOn) {
  fetched("config.json");
  for (const int status : {401, 403, 522}) {
    hub_.set_faults({.status = status, .answers = 9, .headers = {{"X-Error-Message", "Over the egress limit"}}});
    EXPECT_EQ(fetched("config.json"), "{}");
    EXPECT_THAT(refusal_of([] { open_model("owner/other", "main"); }), HasSubstr("Over the egress limit"));
  }
}

TEST_F(HubClient, KeepsTheOldCommitUsableUntilTheNewOnesWeightsAreHere) {
  fetched("model.safetensors");
  const std::string newer(40, 'a');
  hub_.set_faults({.commit = newer});
  const auto files = open_model("owner/name", "main");
  files->path("config.json");
  EXPECT_EQ(read_file(cached("refs/main")), LocalHub::kCommit);
  files->prefetch({"model.safetensors"});
  files->path("model.safetensors");
  EXPECT_EQ(read_file(cached("refs/main")), newer);
}

TEST_F(HubClient, KnowsOfflineWhichFilesTheCacheLacks) {
  hub_.add_file("owner/name", "tokenizer_config.json", "{}");
  fetched("config.json");
  const ScopedVariable offline("HF_HUB_OFFLINE", "1");
  EXPECT_THAT(refusal_of([] { fetched("tokenizer_config.json"); }), HasSubstr("lacks tokenizer_config.json"));
  fs::rename(cached("gptq-dist-trees"), cached("trees"));
  EXPECT_TRUE(open_model("owner/name", "main")->has("tokenizer_config.json"));
}

TEST_F(HubClient, FollowsARedirectWithinTheHubUnlessItDescribesTheFile) {
  const auto files = open_model("owner/name", "main");
  const std::string target = "owner/name/resolve/main/config.json";
  hub_.set_faults({.status = 302, .answers = 1, .headers = {{"Location", std::getenv("HF_ENDPOINT") + target}}});
  EXPECT_EQ(files->peek("config.json")->size(), 2);
  hub_.set_faults({.status = 307,
                   .answers = 1,
                   .headers = {{"Location", '/' + target}, {"X-Linked-Etag", "\"linked\""}, {"X-Linked-Size", "2"}}});
  EXPECT_EQ(files->content_id("config.json"), "linked");
}

TEST_F(HubClient, KeepsTheTokenBackIfAsked) {
  hub_.set_faults({.required_token = "hf_secret"});
  write("hf/token", "hf_secret");
  const ScopedVariable no_token("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
  EXPECT_THAT(refusal_of([] { fetched("config.json"); }), HasSubstr("gated"));
}

TEST_F(HubClient, ListsEveryFileOfALargeRepository) {
  for (int i = 0; i < 2500; ++i) hub_.add_file("owner/name", fmt::format("a{}", i), "");
  EXPECT_EQ(open_model("owner/name", "main")->list().size(), 2502);
}

TEST_F(HubClient, TakesTheTokenOfAProfileUnlessItHasExpired) {
  write("hf/stored_tokens", "[oauth-a.b]\nhf_token = good\n\n[oauth-old]\nhf_token = good\nexpires_at = 5\n");
  hub_.set_faults({.required_token = "good"});
  const ScopedVariable other("HF_TOKEN", "other");
  const auto fetch_as = [](const char* name) {
    const ScopedVariable profile("HF_PROFILE", name);
    return fetched("config.json");
  };
  EXPECT_THAT(refusal_of([&] { fetch_as("old"); }), HasSubstr("gated"));
  EXPECT_THAT(refusal_of([&] { fetch_as("none"); }), HasSubstr("no such login"));
  EXPECT_EQ(fetch_as("a.b"), "{}");
}

TEST_F(HubClient, SendsTheTokenToTheHubAlone) {
  hub_.set_faults({.required_token = "hf_secret"});
  EXPECT_THAT(refusal_of([] { fetched("config.json"); }), HasSubstr("gated"));
  write("hf/token", "hf_secret\r\n");
  EXPECT_TRUE(fetched("model.safetensors") == weights_);
  EXPECT_THAT(hub_.downloads(), testing::ElementsAre(Field(&LocalHub::Download::authorization, "")));
}

TEST_F(HubClient, TakesUpABrokenTransferWhereItStopped) {
  hub_.set_faults({.busy_answers = 1, .broken_bodies = 1});
  EXPECT_TRUE(fetched("model.safetensors") == weights_);
  EXPECT_EQ(hub_.downloads().back().range, fmt::format("bytes={}-{}", weights_.size() / 2, weights_.size() - 1));
}

TEST_F(HubClient, TakesUpWhatAnEarlierRunLeft) {
  const fs::path blob = fs::canonical(open_model("owner/name", "main")->path("model.safetensors"));
  const auto fetch_after = [&](const std::string& left) {
    fs::remove(blob);
    write_file(blob.string() + ".gptq-dist.incomplete", left);
    EXPECT_TRUE(fetched("model.safetensors") == weights_);
    return hub_.downloads().back().range;
  };
  EXPECT_THAT(fetch_after(weights_.substr(0, 1000)), testing::StartsWith("bytes=1000-"));
  EXPECT_THAT(fetch_after("damaged"), testing::StartsWith("bytes=0-"));
  hub_.set_faults({.ignores_ranges = true});
  EXPECT_THAT(fetch_after(weights_.substr(0, 1000)), testing::StartsWith("bytes=1000-"));
}

TEST_F(HubClient, KeepsNothingWithAWrongHash) {
  hub_.set_faults({.wrong_bytes = true});
  EXPECT_THAT([] { fetched("model.safetensors"); }, testing::ThrowsMessage<Error>(HasSubstr("hash")));
  EXPECT_TRUE(fs::is_empty(cached("blobs")));
}

TEST_F(HubClient, ReadsAHeaderWithoutTheFile) {
  EXPECT_EQ(open_model("owner/name", "main")->peek("model.safetensors")->read_string(100, 20),
            weights_.substr(100, 20));
  EXPECT_FALSE(fs::exists(cached("blobs")));
}

TEST_F(HubClient, NamesWhatIsNotThere) {
  EXPECT_THAT(refusal_of([] { open_model("owner/typo", "main"); }), HasSubstr("owner/typo: not found"));
  EXPECT_THAT(refusal_of([] { open_model("owner/name", "refs/pr/1"); }), HasSubstr("no such revision"));
  EXPECT_THAT(refusal_of([] { open_model("./owner/name", "main"); }), HasSubstr("no such folder"));
  EXPECT_THAT(refusal_of([] { fetched("tokenizer.json"); }), HasSubstr("has no tokenizer.json"));
}

TEST_F(HubClient, RefusesAFileNameThatLeavesTheCache) {
  hub_.add_file("owner/name", "../../outside", "");
  EXPECT_THAT(refusal_of([] { fetched("config.json"); }), HasSubstr("out of the cache"));
}

TEST_F(HubClient, FetchesOnlyTheStartOfC4AndCachesIt) {
  std::string shard;
  for (Index i = 0; std::ssize(shard) < 8 * kMiB; ++i) shard += Json{{"text", some_text(2000 + i)}}.dump() + '\n';
  ASSERT_GT(gzipped(shard).size(), kMiB);
  hub_.add_file("datasets/allenai/c4", "en/c4-train.00000-of-01024.json.gz", gzipped(shard));
  const auto all_text = [] {
    Corpus corpus = open_data_set("c4", Split::train, 1000);
    std::string text;
    while (const auto more = corpus.next_text()) text += *more;
    return text;
  };
  const std::string text = all_text();
  EXPECT_THAT(text, testing::StartsWith(some_text(2000) + "\n\n" + some_text(2001)));
  EXPECT_THAT(hub_.downloads(), testing::ElementsAre(Field(&LocalHub::Download::range, "bytes=0-1048575")));
  hub_.stop();
  EXPECT_TRUE(all_text() == text);
  EXPECT_THAT(refusal_of([] { open_data_set("c4", Split::train, 1000000); }), HasSubstr("allenai/c4"));
}

}  // namespace
}  // namespace gptq::test
