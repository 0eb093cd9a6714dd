#include "worker/ranks/heartbeat.h"

#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <mutex>

#include "kernels/core/error.h"
#include "model/description/json.h"
#include "storage/io/folder_lock.h"
#include "storage/io/pause.h"
#include "worker/ranks/watchdog.h"
#include "worker/ranks/world.h"

namespace gptq {
namespace {

constexpr int kTicksPerBeat = 3;

/// A failing rank's message is sent under kLastWords plus the exit code, and the root's order to exit under kLeave plus
/// it.
enum Tag : std::uint16_t { kBeat = 0, kLastWords = 256, kLeave = 512 };

/// Names the host and its PID namespace. Ranks with the same name can see each other's processes.
std::string process_namespace(const World& world) {
  std::error_code unknown;
  const std::string name = std::filesystem::read_symlink("/proc/self/ns/pid", unknown);
  return unknown ? std::to_string(world.rank()) : fmt::format("{} {}", world.host(), name);
}

}  // namespace

Heartbeat::Heartbeat(const World& world, int deadline_seconds)
    : rank_(world.rank()), watchdog_(world.watchdog()), deadline_seconds_(deadline_seconds) {
  MPI_Comm_dup(MPI_COMM_WORLD, &channel_);
  std::vector<std::string> namespaces;
  for (const std::string& text : world.all_gather(Json{host_name(), getpid(), process_namespace(world)}.dump())) {
    const Json peer = Json::parse(text);
    peers_.push_back({peer[0], peer[1]});
    namespaces.push_back(peer[2]);
  }
  for (int step = world.size() - 1; step > 0; --step) {
    const int other = (rank_ + step) % world.size();
    if (namespaces[other] == namespaces[rank_]) neighbour_ = other;
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void Heartbeat::run(const std::stop_token& stop) {
  while (pause_for(kTick, stop)) {
    read_messages();
    exchange_beats();
    check_neighbour();
    check_deadlock();
  }
}

void Heartbeat::read_messages() {
  for (int arrived = 0;;) {
    MPI_Status status;
    // The first probe may only fetch what has arrived.
    for (int probe = 0; probe < 2; ++probe) MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, channel_, &arrived, &status);
    if (arrived == 0) return;
    int length = 0;
    MPI_Get_count(&status, MPI_CHAR, &length);
    std::string text(length, ' ');
    MPI_Recv(text.data(), length, MPI_CHAR, status.MPI_SOURCE, status.MPI_TAG, channel_, MPI_STATUS_IGNORE);
    peers_[status.MPI_SOURCE].silent_ticks = 0;
    if (status.MPI_TAG >= kLeave) leave(status.MPI_TAG - kLeave);
    if (status.MPI_TAG >= kLastWords) end_from_here(status.MPI_TAG - kLastWords, text);
    peers_[status.MPI_SOURCE].stuck_in = text.empty() ? std::nullopt : std::optional(std::stoll(text));
  }
}

// The root watches all the others, and they watch the root. They give up on it one after another, so one reports it.
void Heartbeat::exchange_beats() {
  const bool beats = ticks_++ % kTicksPerBeat == 0;
  const int patience = (deadline_seconds_ + std::max(0, 2 * (rank_ - 1))) * kTicksPerSecond;
  for (int other = 0; other < std::ssize(peers_); ++other) {
    if ((other == 0) == (rank_ == 0)) continue;
    if (beats) send(other, kBeat, beat_);
    if (++peers_[other].silent_ticks > patience)
      report_lost(other, fmt::format("has not answered for {} s", patience / kTicksPerSecond));
  }
}

// A process that is gone needs no deadline. The few ticks let an order to leave, which would explain it, arrive first.
void Heartbeat::check_neighbour() {
  if (!neighbour_ || kill(peers_[*neighbour_].process, 0) == 0 || errno != ESRCH) return;
  if (++neighbour_missing_ticks_ > 3) report_lost(*neighbour_, "has died");
}

// Where all ranks wait for each other, a link has hung. The rank that has come least far is the one that it holds,
// unless others have come no further.
void Heartbeat::check_deadlock() {
  const std::optional<int> seconds = watchdog_.overdue_seconds();
  std::optional<std::int64_t>& own = peers_[rank_].stuck_in;
  own = seconds.transform([](int /*seconds*/) { return Activity::of_process().ended(Awaited::ranks); });
  beat_ = own ? std::to_string(*own) : "";
  if (rank_ != 0 || !seconds ||
      !std::ranges::all_of(peers_, [](const Peer& peer) { return peer.stuck_in.has_value(); }))
    return;
  const auto last = std::ranges::min_element(peers_, {}, &Peer::stuck_in);
  const auto beside_it = std::ranges::count(peers_, last->stuck_in, &Peer::stuck_in) - 1;
  report_lost(static_cast<int>(last - peers_.begin()),
              fmt::format("hangs in a collective{}, and all ranks have waited for {} s",
                          beside_it > 0 ? fmt::format(" with {} more", beside_it) : "", *seconds));
}

void Heartbeat::send(int rank, int tag, const std::string& text) const {
  // The send is never waited for, as the receiver may be frozen. A beat is short enough to be copied at once, and the
  // sender of last words never returns.
  MPI_Request request{};
  MPI_Isend(text.data(), static_cast<int>(text.size()), MPI_CHAR, rank, tag, channel_, &request);
  MPI_Request_free(&request);
}

void Heartbeat::report_lost(int rank, const std::string& how) const {
  const std::string message = fmt::format("{} {}", name_of_rank(rank, peers_[rank].process, peers_[rank].host), how);
  rank == 0 ? end_from_here(kExitFailure, message) : end_job(kExitFailure, message);
}

void Heartbeat::end_job(int code, const std::string& message) const {
  if (rank_ != 0) {
    send(0, kLastWords + code, message);
    // The root ends the job long before, unless it is gone too. Probing moves the message along.
    for (int tick = 0, arrived = 0; tick < 5 * kTicksPerSecond; ++tick) {
      std::this_thread::sleep_for(kTick);
      MPI_Status status;
      for (const int ordered : {kExitFailure, kExitBadInput, kExitStopped}) {
        MPI_Iprobe(MPI_ANY_SOURCE, kLeave + ordered, channel_, &arrived, &status);
        if (arrived != 0) leave(ordered);
      }
    }
  }
  end_from_here(code, message);
}

void Heartbeat::end_from_here(int code, const std::string& message) const {
  log_last_words(code, message);
  for (int other = 0; other < std::ssize(peers_); ++other) {
    if (other != rank_) send(other, kLeave + code, "");
  }
  std::this_thread::sleep_for(3 * kTick);
  watchdog_.abort_link();
  if (code == kExitFailure) MPI_Abort(MPI_COMM_WORLD, code);  // has the launcher kill a rank that cannot leave
  std::_Exit(code);
}

void Heartbeat::leave(int code) const {
  watchdog_.abort_link();
  std::_Exit(code);
}

}  // namespace gptq
