#include "core/control/session.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <map>
#include <thread>

#include "core/control/channel.h"
#include "core/control/messages.h"

namespace trainrun {
namespace {

constexpr auto kReportInterval = std::chrono::milliseconds(100);
constexpr auto kLauncherPatience = std::chrono::minutes(10);

// getrusage() would count what the parent had resident before exec.
double peak_rss_mib() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (double kib = 0; word == "VmHWM:" && status >> kib) return kib / 1024;
  }
  return 0;
}

FileDescriptor inherited_socket() {
  const char* variable = std::getenv(kControlSocketVariable);
  const int fd = variable == nullptr ? 0 : std::atoi(variable);
  if (fd <= STDERR_FILENO || ::fcntl(fd, F_GETFD) < 0) {
    throw InputError("this process is not part of a job. Start it with 'trainrun -c job.yml PROGRAM'.");
  }
  return FileDescriptor(fd);
}

Assignment join(Channel& channel) {
  channel.send(pack(Join{}));
  const std::optional<Frame> answer = channel.receive(kLauncherPatience);
  if (!answer) throw Error("the launcher did not answer this rank.");
  return unpack<Assignment>(*answer);
}

class AgentSession final : public Session, public Store {
 public:
  explicit AgentSession(FileDescriptor socket)
      : channel_(std::move(socket)),
        assignment_(join(channel_)),
        job_(Config::parse(assignment_.job)),
        network_{.store = this,
                 .rank = assignment_.rank,
                 .node_of_rank = assignment_.node_of_rank,
                 .address = assignment_.address},
        thread_([this] { serve(); }) {}

  ~AgentSession() override {
    leaving_ = true;
    ::shutdown(channel_.input_fd(), SHUT_RD);
    thread_.join();
  }

  Config job() const override { return job_; }
  const Network& network() const override { return network_; }
  Resources resources() const override { return assignment_.resources; }
  std::filesystem::path artifact_folder() const override { return assignment_.artifact_folder; }

  void report(const StartReport& start) override { queue({.start = start}); }
  void report(const StepReport& step) override { queue({.step = step}); }
  void report(const EvalReport& eval) override { queue({.eval = eval}); }

  void set(const std::string& key, const std::string& value) override { send(pack(StoreEntry{key, value})); }

  std::string get(const std::string& key, int writer, std::chrono::milliseconds timeout) override {
    send(pack(StoreRequest{key}));
    std::unique_lock lock(mutex_);
    if (!answered_.wait_for(lock, timeout, [&] { return answers_.contains(key); })) {
      throw PeerError("rank {} has not arrived at '{}' after {:g} s.", writer, key,
                      std::chrono::duration<double>(timeout).count());
    }
    return std::move(answers_.extract(answers_.lower_bound(key)).mapped());
  }

  void finish(Outcome outcome) {
    send_reports();
    outcome.peak_rss_mib = peak_rss_mib();
    send(pack(outcome));
  }

 private:
  void queue(Report report) {
    const std::lock_guard lock(mutex_);
    pending_.reports.push_back(std::move(report));
  }

  void send(const Frame& frame) {
    channel_.send(frame);
    channel_.drain(kLauncherPatience);
  }

  void send_reports() {
    const std::lock_guard in_order(report_mutex_);
    Reports batch;
    {
      const std::lock_guard lock(mutex_);
      batch.reports.reserve(pending_.reports.size());
      batch.reports.swap(pending_.reports);
    }
    if (!batch.reports.empty()) send(pack(batch));
  }

  void serve() {
    const Clock::duration interval = network_.rank == 0 ? Clock::duration(kReportInterval) : kForever;
    while (!channel_.ended()) {
      if (const std::optional<Frame> frame = channel_.receive(interval)) {
        StoreEntry entry = unpack<StoreEntry>(*frame);
        const std::lock_guard lock(mutex_);
        answers_.emplace(std::move(entry.key), std::move(entry.value));
        answered_.notify_all();
      }
      send_reports();
    }
    // Nobody is left to supervise this rank, and it may be blocked anywhere.
    if (!leaving_) std::raise(SIGKILL);
  }

  Channel channel_;
  const Assignment assignment_;
  const Config job_;
  const Network network_;

  std::mutex report_mutex_;
  std::mutex mutex_;
  std::condition_variable answered_;
  // One for each request, since two threads may wait for the same key.
  std::multimap<std::string, std::string> answers_;
  Reports pending_;
  std::atomic<bool> leaving_ = false;
  std::thread thread_;
};

Outcome attempt(const std::function<void(Session&)>& body, Session& session) {
  try {
    body(session);
    return {};
  } catch (const InputError& error) {
    return {Outcome::Kind::kBadInput, error.what()};
  } catch (const PeerError& error) {
    return {Outcome::Kind::kLostPeer, error.what()};
  } catch (const std::bad_alloc&) {
    return {Outcome::Kind::kFailed,
            "out of memory. Lower train.micro_batch_size, or use fewer workers a host."};
  } catch (const std::exception& error) {
    return {Outcome::Kind::kFailed, error.what()};
  }
}

}  // namespace

int run_as_rank(const std::function<void(Session&)>& body) {
  AgentSession session(inherited_socket());
  const Outcome outcome = attempt(body, session);
  session.finish(outcome);
  if (outcome.kind == Outcome::Kind::kDone) return 0;
  return outcome.kind == Outcome::Kind::kBadInput ? 2 : 1;
}

}  // namespace trainrun
