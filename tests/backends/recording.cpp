#include "tests/backends/recording.h"

#include <algorithm>
#include <list>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/cpu/cpu_kernel.h"
#include "kernels/cpu/streams.h"

namespace trainrun {
namespace {

// How many pieces of each stream's captured work a point is behind.
using Progress = std::map<const Stream*, int>;

[[noreturn]] void refuse(const std::string& fault) {
  throw std::runtime_error("not allowed in a capture: " + fault);
}

}  // namespace

struct Recorder::Capture {
  // As in a CUDA graph, a stream that joins a capture replays elsewhere, apart from its own later work.
  struct Lane {
    Stream* replays_on = nullptr;
    Progress progress;
  };

  std::map<const Stream*, Lane> lanes;
  std::vector<std::function<void()>> calls;
  std::vector<std::unique_ptr<Event>> events;
  std::vector<std::unique_ptr<Stream>> streams;
};

namespace {

using Capture = Recorder::Capture;

struct RecordableEvent final : Event {
  explicit RecordableEvent(const Recorder& owner) : recorder(owner) {}

  void synchronize() override {
    recorder.forbid("synchronising an event");
    if (captured_in != nullptr) refuse("using one of its events afterwards");
    inner->synchronize();
  }

  const Recorder& recorder;
  std::unique_ptr<Event> inner = cpu::make_event();
  // Of the last time that it was recorded.
  const Capture* captured_in = nullptr;
  Event* stand_in = nullptr;
  Progress progress;
};

class RecordableStream final : public Stream {
 public:
  RecordableStream(Recorder& recorder, Recorder::StreamMaker make_inner)
      : recorder_(recorder), make_inner_(std::move(make_inner)), inner_(make_inner_()) {}

  void launch(Kernel& kernel, void* const* buffers) override {
    const std::size_t count = static_cast<cpu::CpuKernel&>(kernel).buffer_count();
    work([&kernel, held = std::vector(buffers, buffers + count)](Stream& on) {
      on.launch(kernel, held.data());
    });
  }
  void copy(void* target, const void* source, std::size_t bytes) override {
    work([=](Stream& on) { on.copy(target, source, bytes); });
  }
  void zero(void* target, std::size_t bytes) override {
    work([=](Stream& on) { on.zero(target, bytes); });
  }
  void call(std::function<void()> function) override {
    work([function = std::move(function)](Stream& on) { on.call(function); });
  }

  void record(Event& any) override {
    auto& event = static_cast<RecordableEvent&>(any);
    Capture* capture = joined();
    event.captured_in = capture;
    if (capture == nullptr) return inner_->record(*event.inner);
    event.stand_in = capture->events.emplace_back(cpu::make_event()).get();
    event.progress = capture->lanes[this].progress;
    capture->calls.emplace_back(
        [on = capture->lanes[this].replays_on, point = event.stand_in] { on->record(*point); });
  }

  void wait(Event& any) override {
    auto& event = static_cast<RecordableEvent&>(any);
    if (event.captured_in == nullptr) {
      if (joined() != nullptr) refuse("waiting for an event from outside it");
      return inner_->wait(*event.inner);
    }
    Capture* capture = recorder_.under_way;
    if (event.captured_in != capture) refuse("using one of its events afterwards");
    Capture::Lane& lane = capture->lanes[this];
    if (lane.replays_on == nullptr) lane.replays_on = capture->streams.emplace_back(make_inner_()).get();
    for (const auto& [stream, done] : event.progress)
      lane.progress[stream] = std::max(lane.progress[stream], done);
    capture->calls.emplace_back([on = lane.replays_on, point = event.stand_in] { on->wait(*point); });
  }

  void synchronize() override {
    recorder_.forbid("synchronising a stream");
    inner_->synchronize();
  }

  std::function<void()> capture(const std::function<void()>& enqueue) override {
    recorder_.forbid("another capture");
    Capture& capture = captures_.emplace_back();
    capture.lanes[this].replays_on = inner_.get();
    recorder_.under_way = &capture;
    const std::shared_ptr<void> ending(nullptr, [this](void*) { recorder_.under_way = nullptr; });
    enqueue();
    for (auto& [stream, lane] : capture.lanes) {
      if (capture.lanes[this].progress[stream] != lane.progress[stream])
        refuse("work that nothing waits for");
    }
    return [&capture] {
      for (const auto& call : capture.calls) call();
    };
  }

 private:
  Capture* joined() const {
    Capture* capture = recorder_.under_way;
    return capture != nullptr && capture->lanes.contains(this) ? capture : nullptr;
  }

  void work(const std::function<void(Stream&)>& enqueue) {
    Capture* capture = joined();
    if (capture == nullptr) {
      // CUDA would run it once, and leave it out of every replay.
      recorder_.forbid("work on a stream that has not joined it");
      return enqueue(*inner_);
    }
    Capture::Lane& lane = capture->lanes[this];
    ++lane.progress[this];
    capture->calls.emplace_back([on = lane.replays_on, enqueue] { enqueue(*on); });
  }

  Recorder& recorder_;
  Recorder::StreamMaker make_inner_;
  std::unique_ptr<Stream> inner_;
  std::list<Capture> captures_;
};

}  // namespace

std::unique_ptr<Stream> Recorder::make_stream(StreamMaker make_inner) {
  return std::make_unique<RecordableStream>(*this, std::move(make_inner));
}

std::unique_ptr<Event> Recorder::make_event() { return std::make_unique<RecordableEvent>(*this); }

void Recorder::forbid(const char* action) const {
  if (under_way != nullptr) refuse(action);
}

}  // namespace trainrun
