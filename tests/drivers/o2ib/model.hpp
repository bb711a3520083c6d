// A Session between a model device and a model fabric. The test controls when each work request is
// delivered, received and completed.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "drivers/o2ib/session.hpp"
#include "support/results.hpp"

namespace ulnet::o2ib::model {

using Bytes = std::vector<std::byte>;

/// An RDMA write if `remote` is set, otherwise a send.
struct WorkRequest {
  Bytes bytes;
  std::optional<RemoteAddress> remote{};
};

class Device final : public Channel {
 public:
  std::byte* reserve(std::size_t size) override {
    send_buffer_.assign(size, std::byte{});
    return has_free_entries() ? send_buffer_.data() : nullptr;
  }
  void send(std::size_t size) override {
    EXPECT_LE(size, send_buffer_.size());
    send_buffer_.resize(size);
    enqueue({.bytes = send_buffer_});
  }
  WorkRequestId request_completion() override { return issued_id_; }
  [[nodiscard]] WorkRequestId get_completed_id() const override { return completed_id_; }
  MappedBuffer& map_buffer(portals::TransferBuffer& transfer_buffer) override {
    return *new ModelMappedBuffer(*this, transfer_buffer);
  }

  /// Completes one work request that has been removed from `queued`. Returns false if there is
  /// none.
  bool complete_one() {
    if (completed_id_ >= issued_id_ - queued.size()) return false;
    ++completed_id_;
    return true;
  }

  std::size_t queue_capacity = 1000;
  /// The limits on concurrently writable sinks and on the size of one write.
  std::size_t max_open_sinks = 1000;
  std::size_t max_write_bytes = max_payload_bytes;
  std::deque<WorkRequest> queued;
  /// The writable sinks, by key. Their addresses start at 0.
  std::map<std::uint32_t, Bytes> open_sinks;
  std::size_t mapped_count = 0;

 private:
  class ModelMappedBuffer final : public MappedBuffer {
   public:
    ModelMappedBuffer(Device& device, portals::TransferBuffer& transfer_buffer)
        : device_(device), transfer_buffer_(transfer_buffer) {
      ++device.mapped_count;
    }
    Result<RemoteAddress> enable_remote_write(std::size_t size, std::uint64_t /*cookie*/) override {
      if (transfer_buffer_.is_revoked()) return fail(Errc::cancelled, "revoked");
      if (device_.open_sinks.size() == device_.max_open_sinks) return fail(Errc::busy, "no memory");
      key_ = ++device_.last_key_;
      device_.open_sinks[key_].resize(size);
      return RemoteAddress{.key = key_};
    }
    std::optional<WorkRequestId> disable_remote_write() override {
      if (key_ % 2 == 0) return 0;  // Even keys model registrations; odd keys model windows.
      if (!device_.has_free_entries()) return std::nullopt;
      device_.enqueue({.remote = RemoteAddress{}});
      return device_.issued_id_;
    }
    std::optional<std::size_t> write(std::size_t offset, std::size_t size,
                                     RemoteAddress destination) override {
      std::size_t total_queued = 0;
      for (; total_queued < size && device_.has_free_entries();
           total_queued += device_.queued.back().bytes.size()) {
        WorkRequest work{.remote = RemoteAddress{.key = destination.key,
                                                 .address = destination.address + total_queued}};
        transfer_buffer_.for_each_segment(
            offset + total_queued, std::min(size - total_queued, device_.max_write_bytes),
            [&work](std::span<std::byte> segment) {
              work.bytes.insert(work.bytes.end(), segment.begin(), segment.end());
              return true;
            });
        device_.enqueue(std::move(work));
      }
      return total_queued;
    }
    [[nodiscard]] bool is_zero_copy() const override { return transfer_buffer_.size() % 2 == 0; }
    void unmap(bool is_filled) override {
      if (is_filled && key_ != 0) transfer_buffer_.write(0, device_.open_sinks[key_]);
      transfer_buffer_.finish();
      device_.open_sinks.erase(key_);
      --device_.mapped_count;
      delete this;
    }

   private:
    Device& device_;
    portals::TransferBuffer& transfer_buffer_;
    std::uint32_t key_ = 0;
  };

  [[nodiscard]] bool has_free_entries() const {
    return issued_id_ - completed_id_ < queue_capacity;
  }
  void enqueue(WorkRequest work) {
    EXPECT_TRUE(has_free_entries());
    ++issued_id_;
    queued.push_back(std::move(work));
  }

  Bytes send_buffer_;
  WorkRequestId issued_id_ = 0;
  WorkRequestId completed_id_ = 0;
  std::uint32_t last_key_ = 0;
};

/// The result of a message, which must complete exactly once.
struct CompletionState {
  void complete(const Error* failure) {
    EXPECT_FALSE(std::exchange(is_complete, true));
    if (failure != nullptr) error = *failure;
  }
  [[nodiscard]] bool has_succeeded() const { return is_complete && !error; }

  bool is_complete = false;
  std::optional<Error> error;
};

struct SentMessage final : fabric::OutgoingMessage, CompletionState {
  void finalize(const Error* failure) override { complete(failure); }
  Bytes bytes;
};

struct ReceivedMessage final : fabric::IncomingMessage, CompletionState {
  explicit ReceivedMessage(std::size_t size) : bytes(size) {
    payload.open(portals::TransferBuffer::Role::sink, bytes, 0, size);
  }
  void on_received(const Error* failure) override { complete(failure); }
  Bytes bytes;
};

inline const Nid local_nid({.type = NetType::o2ib}, 0xc0000201);
inline const Nid peer_nid({.type = NetType::o2ib}, 0xc0000202);

inline EndpointId make_endpoint_id(const Nid& nid) {
  return {.packed_nid = wire::pack_nid(nid), .incarnation = 1000U + nid.address()[0]};
}

class Endpoint final : private Session::Owner {
 public:
  Endpoint(const Nid& own_nid, const Nid& other_nid, std::uint16_t depth)
      : nid(own_nid),
        peer(other_nid),
        session(*this, device,
                {.local = make_endpoint_id(own_nid),
                 .peer = make_endpoint_id(other_nid),
                 .parameters = {.queue_depth = depth}}) {}

  /// Creates a message to the peer without sending it.
  SentMessage& create_message(wire::MessageType type, Bytes payload = {}) {
    SentMessage& message = sent_.emplace_back();
    message.bytes = std::move(payload);
    message.header = {.destination = peer,
                      .source = nid,
                      .type = type,
                      .payload_bytes = static_cast<std::uint32_t>(message.bytes.size())};
    message.payload.open(portals::TransferBuffer::Role::source, message.bytes, 0,
                         message.bytes.size());
    return message;
  }
  ReceivedMessage& create_sink(std::size_t size) { return received_.emplace_back(size); }
  fabric::ReceiveAction make_receive_action(std::size_t size) {
    return {.kind = fabric::ReceiveAction::Kind::receive, .incoming = &create_sink(size)};
  }
  [[nodiscard]] const std::deque<SentMessage>& get_sent_messages() const { return sent_; }
  [[nodiscard]] const std::deque<ReceivedMessage>& get_received_messages() const {
    return received_;
  }

  /// Like Connection, flushes only if a flush was scheduled. Returns true if it was.
  bool flush() {
    if (!std::exchange(flush_requested, false)) return false;
    session.flush();
    return true;
  }

  const Nid nid;
  const Nid peer;
  Instant time;
  bool flush_requested = false;
  std::function<fabric::ReceiveAction(const fabric::ReceivedHeader&)> header_handler;
  Device device;
  Session session;

 private:
  fabric::ReceiveAction on_header(const fabric::ReceivedHeader& received) override {
    return header_handler(received);
  }
  void on_send_complete(fabric::OutgoingMessage& message, const Error* error) override {
    static_cast<SentMessage&>(message).complete(error);
  }
  void on_send_skipped(fabric::OutgoingMessage& message) override {
    const Error error{.code = Errc::cancelled};
    on_send_complete(message, &error);
  }
  void schedule_flush() override { flush_requested = true; }
  [[nodiscard]] Instant now() const override { return time; }

  std::deque<SentMessage> sent_;
  std::deque<ReceivedMessage> received_;
};

inline Bytes encode_message(const Message& message, std::span<const std::byte> payload = {}) {
  Bytes bytes(max_message_bytes);
  bytes.resize(encode(message, bytes.data()));
  bytes.insert(bytes.end(), payload.begin(), payload.end());
  return bytes;
}

}  // namespace ulnet::o2ib::model
