#pragma once

#include <cstddef>
#include <functional>

namespace trainrun {

class Kernel;

// A point in a stream's work. Recording it again moves it; waits already enqueued keep the old point.
// An event that was never recorded counts as reached.
class Event {
 public:
  virtual ~Event() = default;
  // Blocks the calling thread, and throws if the work before the point failed.
  virtual void synchronize() = 0;
};

// A queue of work that runs in order, at any time between its call and the next synchronisation.
// Nothing orders two streams but events. Whatever a call points to must stay valid until it has run.
class Stream {
 public:
  virtual ~Stream() = default;
  // `buffers` lists the inputs, then the outputs, then the workspace. The list itself is read at once.
  virtual void launch(Kernel& kernel, void* const* buffers) = 0;
  // Either side may be device memory or pinned memory.
  virtual void copy(void* target, const void* source, std::size_t bytes) = 0;
  virtual void zero(void* target, std::size_t bytes) = 0;
  // Runs on a host thread, in stream order. An exception surfaces at this call or a later synchronisation.
  virtual void call(std::function<void()> function) = 0;
  virtual void record(Event& event) = 0;
  virtual void wait(Event& event) = 0;
  virtual void synchronize() = 0;

  // Records, without running it, what `enqueue` puts on this stream and on those that it makes wait for this
  // one, which this one must wait for in turn. It must not synchronise, nor wait for an earlier event.
  // The result enqueues all of it here, as often as wanted. It is empty, and `enqueue` is not called, if the
  // back end cannot record.
  virtual std::function<void()> capture(const std::function<void()>& /*enqueue*/) { return {}; }
};

}  // namespace trainrun
