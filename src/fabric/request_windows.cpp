#include "fabric/request_windows.hpp"

#include <algorithm>
#include <cassert>

namespace ulnet::fabric {

bool RequestWindows::try_acquire_slot(Operation& operation) {
  Window& window = windows_[operation.request.get_path_key()];
  if (window.slot_count >= window_size_ && !operation.request.urgent) {
    window.queued.push_back(operation);
    return false;
  }
  ++window.slot_count;
  return true;
}

void RequestWindows::add_sent(Operation& operation) {
  windows_.at(operation.request.get_path_key()).sent.push_back(operation);
}

Operation* RequestWindows::release_slot(const PathKey& path_key) {
  const auto position = windows_.find(path_key);
  assert(position != windows_.end());
  Window& window = position->second;
  Operation* const next = base::pop(window.queued);
  if (next == nullptr && --window.slot_count == 0) {
    assert(window.sent.empty());
    windows_.erase(position);
  }
  return next;
}

RequestWindows::OperationList RequestWindows::take_unanswered(const PathKey& path_key,
                                                              std::optional<Net> net) {
  OperationList unanswered;
  const auto position = windows_.find(path_key);
  if (position == windows_.end()) return unanswered;
  for (OperationList* const list : {&position->second.sent, &position->second.queued}) {
    for (auto next = list->begin(); next != list->end();) {
      const auto current = next++;
      if (!net || current->request.header.destination.nid.net() == net) {
        unanswered.splice(unanswered.end(), *list, current);
      }
    }
  }
  return unanswered;
}

bool RequestWindows::has_window_on(std::size_t interface) const {
  return std::ranges::any_of(windows_,
                             [=](const auto& entry) { return entry.first.interface == interface; });
}

}  // namespace ulnet::fabric
