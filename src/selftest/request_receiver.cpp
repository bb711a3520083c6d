#include "selftest/request_receiver.hpp"

#include <utility>

namespace ulnet::selftest {
namespace {

constexpr std::size_t request_buffer_count = 8;
constexpr std::size_t requests_per_buffer = 64;

}  // namespace

RequestReceiver::RequestReceiver(Worker& worker, Portal portal, WorkerState& worker_state,
                                 Handler handler)
    : worker_state_(worker_state),
      handler_(std::move(handler)),
      buffer_pool_(worker,
                   {.portal = portal,
                    .buffer_count = request_buffer_count,
                    .buffer_bytes = requests_per_buffer * message_bytes,
                    .max_request_bytes = message_bytes},
                   [this](const Event& event, std::span<const std::byte> bytes) {
                     on_request_received(event, bytes);
                   }) {
  // The options are valid and a Service requires a running node, so value() cannot throw.
  buffer_pool_.open().value();
}

void RequestReceiver::on_request_received(const Event& event, std::span<const std::byte> bytes) {
  worker_state_.received.add();
  if (event.error != nullptr) return worker_state_.errors.add();
  const ReceivedRequest request{.reply_address = {.peer = {event.source, event.initiator.pid},
                                                  .local_nid = event.destination},
                                .service = event.match_bits,
                                .bytes = bytes};
  if (!handler_(request)) worker_state_.dropped.add();
}

}  // namespace ulnet::selftest
