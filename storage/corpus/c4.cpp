#include "storage/corpus/c4.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include "storage/corpus/windows.h"
#include "storage/hub/hub.h"

namespace gptq {
namespace {

/// The whole shard, if the hub's own client has cached it.
std::optional<fs::path> standard_copy(const Hub& hub, const std::string& shard) {
  const fs::path folder = hub.cache / "datasets--allenai--c4";
  if (!fs::exists(folder / "refs/main")) return std::nullopt;
  const fs::path copy = folder / "snapshots" / read_file(folder / "refs/main") / shard;
  return fs::exists(copy) ? std::optional(copy) : std::nullopt;
}

/// A cached start is named for the bytes that were asked for, so one that holds a whole short shard counts as enough.
std::optional<fs::path> cached_start(const fs::path& folder, Index bytes) {
  if (!fs::is_directory(folder)) return std::nullopt;
  for (const fs::path& file : fs::directory_iterator(folder)) {
    if (file.extension() == ".gz" && std::strtoll(file.filename().c_str(), nullptr, 10) >= bytes) return file;
  }
  return std::nullopt;
}

void download_start(const Hub& hub, const std::string& shard, Index bytes, const fs::path& target) {
  spdlog::info("Downloading the first {} MiB of allenai/c4/{}", bytes / kMiB, shard);
  std::string contents;
  const auto append = [&](std::span<const std::byte> more) {
    contents.append(reinterpret_cast<const char*>(more.data()), more.size());
  };
  check_hub_response(http::get(hub.file_request("datasets/allenai/c4", "main", shard), {0, bytes}, append),
                     "allenai/c4");
  if (!contents.starts_with("\x1F\x8B")) throw InputError("allenai/c4: the hub sent something other than a gzip file");
  fs::create_directories(target.parent_path());
  const fs::path draft = fmt::format("{}.{}.incomplete", target, getpid());
  write_file(draft, contents);
  publish(draft, target);
}

}  // namespace

Corpus open_c4(C4Split split, Index tokens) {
  const std::string shard =
      split == C4Split::train ? "en/c4-train.00000-of-01024.json.gz" : "en/c4-validation.00000-of-00008.json.gz";
  // As many bytes are fetched as are read. Compressed, the text is shorter, so the cut in the stream is never reached.
  const Index bytes = round_up(2 * tokens * kBytesPerToken, kMiB);

  const Hub hub = Hub::from_environment();
  const fs::path folder = hub.assets / fs::path(shard).filename();
  std::optional<fs::path> file = standard_copy(hub, shard);
  if (!file) file = cached_start(folder, bytes);
  if (!file) {
    file = folder / fmt::format("{}.json.gz", bytes);
    try {
      if (hub.offline) throw InputError("allenai/c4 is not cached, and HF_HUB_OFFLINE is set");
      download_start(hub, shard, bytes, *file);
    } catch (const Error& error) {
      throw InputError(
          "{}\nFor C4, run 'gptq-dist fetch' where the hub can be reached. Or name a text file of your own.",
          error.what());
    }
  }
  return Corpus(Lines(*file, bytes));
}

}  // namespace gptq
