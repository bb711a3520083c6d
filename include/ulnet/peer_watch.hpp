#pragma once

#include <memory>

namespace ulnet {

namespace fabric {
class PeerWatcher;
}

/// The subscription that Worker::watch_peer() returns. Destroying it ends the calls, which the
/// callback itself may do. While the node is running, destroy it only on its worker.
class PeerWatch {
 public:
  PeerWatch() = default;
  PeerWatch(PeerWatch&&) noexcept = default;
  PeerWatch& operator=(PeerWatch&&) noexcept = default;
  PeerWatch(const PeerWatch&) = delete;
  PeerWatch& operator=(const PeerWatch&) = delete;
  ~PeerWatch() = default;

  explicit operator bool() const { return watcher_ != nullptr; }

 private:
  friend class Worker;
  std::shared_ptr<fabric::PeerWatcher> watcher_;
};

}  // namespace ulnet
