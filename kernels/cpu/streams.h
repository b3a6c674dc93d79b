#pragma once

#include <functional>
#include <memory>

#include "kernels/stream.h"

namespace trainrun::cpu {

std::unique_ptr<Event> make_event();

// Runs each piece of work at once, on the calling thread.
std::unique_ptr<Stream> make_inline_stream();

// Runs its work on a thread of its own, which calls `before_each` first if there is one.
std::unique_ptr<Stream> make_thread_stream(std::function<void()> before_each = {});

}  // namespace trainrun::cpu
