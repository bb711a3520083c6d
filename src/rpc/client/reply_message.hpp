// A reply that outlives its request.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "rpc/wire/message.hpp"

namespace ulnet::rpc {

/// The memory that receives a reply. Unlike a vector, it is never initialized.
class ReplyBuffer {
 public:
  /// Does not preserve the contents.
  void resize(std::size_t size_bytes) {
    if (!data_ || size_bytes > capacity_) {
      data_ = std::make_unique_for_overwrite<std::byte[]>(size_bytes);  // NOLINT(*-c-arrays)
      capacity_ = size_bytes;
    }
    size_ = size_bytes;
  }
  void release_excess_capacity() {
    if (capacity_ > max_cached_buffer_bytes) data_.reset();
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::span<std::byte> get_bytes() const { return {data_.get(), size_}; }

 private:
  std::unique_ptr<std::byte[]> data_;  // NOLINT(*-c-arrays)
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

/// Returns the Errc::remote for a reply whose status is negative.
Error make_remote_error(const Body& reply, const Received& buffers);

/// Owns a reply. Views of its buffers stay valid when it is moved.
class ReplyMessage {
 public:
  ReplyMessage() = default;
  /// `message` is a view of `memory`.
  ReplyMessage(ReplyBuffer memory, const Message& message, std::size_t bulk_bytes)
      : memory_(std::move(memory)),
        body_(message.body),
        buffers_(message.contents),
        bulk_bytes_(bulk_bytes) {
    buffers_.sender = nullptr;
  }

  /// 0, a positive value such as a byte count, or a negative errno.
  [[nodiscard]] int get_status() const { return body_.status; }
  /// For a negative status.
  [[nodiscard]] Error get_error() const { return make_remote_error(body_, buffers_); }
  [[nodiscard]] const Body& get_body() const { return body_; }
  /// The size of the bulk data that was transferred.
  [[nodiscard]] std::size_t get_bulk_bytes() const { return bulk_bytes_; }
  template <class T>
  [[nodiscard]] Result<T> decode() const {
    return detail::decode<T>(buffers_);
  }

 private:
  ReplyBuffer memory_;
  Body body_;
  Received buffers_;
  std::size_t bulk_bytes_ = 0;
};

}  // namespace ulnet::rpc
