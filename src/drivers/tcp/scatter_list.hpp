#pragma once

#include <sys/socket.h>
#include <sys/uio.h>

#include <array>
#include <cstddef>
#include <span>

#include "portals/transfer_buffer.hpp"

namespace ulnet::tcp {

/// The I/O vector of one system call.
class ScatterList {  // NOLINT(cppcoreguidelines-pro-type-member-init): add() initializes.
 public:
  /// One entry is reserved for the segment that follows the last payload.
  [[nodiscard]] bool is_full() const { return segment_count_ + 1 >= segments_.size(); }
  [[nodiscard]] std::size_t get_total_bytes() const { return total_bytes_; }

  void add(std::span<std::byte> segment) {
    if (segment.empty()) return;
    segments_[segment_count_++] = {.iov_base = segment.data(), .iov_len = segment.size()};
    total_bytes_ += segment.size();
  }

  /// Adds the range [`begin_offset`, `end_offset`) of the locked `buffer`, or as much of it as
  /// fits.
  void add(const portals::TransferBuffer& buffer, std::size_t begin_offset,
           std::size_t end_offset) {
    buffer.for_each_segment(begin_offset, end_offset - begin_offset,
                            [this](std::span<std::byte> segment) {
                              if (is_full()) return false;
                              add(segment);
                              return true;
                            });
  }

  // For a single segment, send() and recv() are measurably cheaper than sendmsg() and recvmsg().
  ssize_t send(int socket) {
    if (segment_count_ == 1) {
      return ::send(socket, segments_[0].iov_base, total_bytes_, MSG_NOSIGNAL);
    }
    const msghdr header = make_message_header();
    return sendmsg(socket, &header, MSG_NOSIGNAL);
  }
  ssize_t receive(int socket) {
    if (segment_count_ == 1) return recv(socket, segments_[0].iov_base, total_bytes_, 0);
    msghdr header = make_message_header();
    return recvmsg(socket, &header, 0);
  }

 private:
  msghdr make_message_header() {
    msghdr header{};
    header.msg_iov = segments_.data();
    header.msg_iovlen = segment_count_;
    return header;
  }

  std::array<iovec, 300> segments_;
  std::size_t segment_count_ = 0;
  std::size_t total_bytes_ = 0;
};

}  // namespace ulnet::tcp
