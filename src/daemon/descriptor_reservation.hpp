#pragma once

#include <cstddef>

#include "base/immovable.hpp"

namespace ulnet::daemon {

/// The file descriptors that one command may make the node open, counted in peers. The last quarter
/// of RLIMIT_NOFILE is never reserved, so that the node can still accept connections.
class DescriptorReservation : base::Immovable {
 public:
  DescriptorReservation() = default;
  ~DescriptorReservation() { release(peer_count_); }

  /// Reserves descriptors for up to `peer_count` more peers, and returns their number. Takes at
  /// most half of what is available, to leave some for concurrent commands.
  [[nodiscard]] std::size_t reserve(std::size_t peer_count);
  void release(std::size_t peer_count);

 private:
  std::size_t peer_count_ = 0;
};

/// Returns the soft RLIMIT_NOFILE.
std::size_t get_descriptor_limit();

}  // namespace ulnet::daemon
