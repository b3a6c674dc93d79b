#pragma once

#include <functional>
#include <memory>

#include "kernels/stream.h"

namespace trainrun {

// Gives the CPU's streams Stream::capture, and throws whatever CUDA would refuse during a capture.
class Recorder {
 public:
  struct Capture;
  using StreamMaker = std::function<std::unique_ptr<Stream>()>;

  std::unique_ptr<Stream> make_stream(StreamMaker make_inner);
  std::unique_ptr<Event> make_event();
  // Throws if a capture is under way.
  void forbid(const char* action) const;

  Capture* under_way = nullptr;
};

}  // namespace trainrun
