#include "fabric/delayed_queue.hpp"

namespace ulnet::fabric {
namespace {

std::size_t get_copy_cost(const DelayedMessage& message) {
  return sizeof(DelayedMessage) + message.received.header.payload_bytes;
}

}  // namespace

bool DelayedQueue::try_reserve_copy(DelayedMessage& message) {
  const std::size_t size = message.received.header.payload_bytes;
  if (size > max_copied_payload || copied_bytes_ + get_copy_cost(message) > max_copied_bytes) {
    return false;
  }
  copied_bytes_ += get_copy_cost(message);
  message.is_copied = true;
  message.copy.resize(size);
  message.payload.open(portals::TransferBuffer::Role::sink, message.copy, 0, size);
  return true;
}

void DelayedQueue::release_copy(const DelayedMessage& message) {
  if (message.is_copied) copied_bytes_ -= get_copy_cost(message);
}

void DelayedQueue::restore_front(Portal portal, base::List<DelayedMessage>& unmatched) {
  base::List<DelayedMessage>& queue = queues_[portal];
  queue.splice(queue.begin(), unmatched);
  if (queue.empty()) occupied_portals_ &= ~portals::get_portal_bit(portal);
}

bool DelayedQueue::mark_pending(Portal portal) {
  const std::uint64_t bit = portals::get_portal_bit(portal);
  return (occupied_portals_ & bit) != 0 && pending_portals_.fetch_or(bit) == 0;
}

}  // namespace ulnet::fabric
