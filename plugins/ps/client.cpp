#include "client.h"

#include <stdexcept>

namespace ps {

// Tickets start from the time, so that a replacement takes no answer that was meant for its predecessor.
Client::Client(const trainrun_cluster& cluster)
    : workers_(cluster.workers),
      servers_(cluster.servers),
      timeout_(cluster.timeout_ms),
      last_ticket_(std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count()) {}

std::int64_t Client::ask(Serving& serving, int server, Header question, Ids ids) {
  question.ticket = ++last_ticket_;
  question.update = updates;
  post(serving, peer(server), question, ids);
  open_[last_ticket_] = {server};
  return last_ticket_;
}

Message Client::await(Serving& serving, std::int64_t ticket) {
  last_ = std::move(open_.extract(ticket).mapped());
  if (last_.answer) return last_.answer->open();
  while (const trainrun_message* next = serving.receive(timeout_)) {
    const Message answer(next->sender, Bytes(static_cast<const std::byte*>(next->data), next->bytes));
    if (answer.header.ticket == ticket) return answer;
    if (const auto other = open_.find(answer.header.ticket); other != open_.end())
      other->second.answer.emplace(answer);
  }
  throw std::runtime_error("server " + std::to_string(last_.server) + " has not answered after " +
                           std::to_string(timeout_.count() / 1000) + " s. Check its log and the network.");
}

}  // namespace ps
