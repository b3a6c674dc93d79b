#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/tensor_spec.h"

namespace trainrun::cpu {

// Sets the threads that work started by the calling thread may use, in our kernels and in oneDNN's.
void use_threads(int threads);
// 1 inside a parallel loop.
int thread_count();

// Runs `body(context, thread)` on `threads` threads.
void run_on_threads(int threads, void (*body)(const void* context, int thread), const void* context);

// Calls body(range, thread) on disjoint ranges that cover [0, count), where an item touches about
// `item_size` elements. No result may depend on the cut.
template <typename Body>
void parallel_ranges(std::int64_t count, std::int64_t item_size, const Body& body) {
  constexpr std::int64_t kElementsWorthAThread = 16384;
  const auto threads = static_cast<int>(
      std::min({std::int64_t{thread_count()}, count, count * item_size / kElementsWorthAThread}));
  if (threads <= 1) return body(Range{0, count}, 0);
  const auto part = [&](int thread) { body(even_part(count, threads, thread), thread); };
  run_on_threads(
      threads, [](const void* context, int thread) { (*static_cast<decltype(&part)>(context))(thread); },
      &part);
}

template <typename Body>
void parallel_for(std::int64_t count, std::int64_t item_size, const Body& body) {
  parallel_ranges(count, item_size, [&](Range range, int /*thread*/) {
    for (std::int64_t item = range.begin; item < range.end; ++item) body(item);
  });
}

// Calls body(first, length) on spans that cover [0, count) and start on a cache line.
template <typename Body>
void parallel_spans(std::int64_t count, std::int64_t item_size, const Body& body) {
  constexpr std::int64_t kLine = 16;
  parallel_ranges(ceil_div(count, kLine), kLine * item_size, [&](Range lines, int /*thread*/) {
    body(lines.begin * kLine, std::min(count, lines.end * kLine) - lines.begin * kLine);
  });
}

}  // namespace trainrun::cpu
