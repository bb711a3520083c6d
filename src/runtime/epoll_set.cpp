#include "runtime/epoll_set.hpp"

namespace ulnet::runtime {

bool EpollSet::set(EpollEntry& entry, int descriptor, std::uint32_t events) {
  const bool is_new = entry.descriptor < 0;
  if (!control(is_new ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, entry, descriptor, events)) return false;
  if (is_new) ++entry_count_;
  entry.descriptor = descriptor;
  entry.events = events;
  return true;
}

void EpollSet::remove(EpollEntry& entry) {
  control(EPOLL_CTL_DEL, entry, std::exchange(entry.descriptor, -1), 0);
  --entry_count_;
  for (epoll_event& event : std::span(batch_).first(batch_size_)) {
    if (event.data.ptr == &entry) event.data.ptr = nullptr;
  }
}

bool EpollSet::control(int operation, EpollEntry& entry, int descriptor, std::uint32_t events) {
  epoll_event event{.events = events, .data = {.ptr = &entry}};
  return epoll_ctl(epoll_.get(), operation, descriptor, &event) == 0;
}

}  // namespace ulnet::runtime
