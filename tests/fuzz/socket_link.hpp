// A tcp driver whose only connection is a socket supplied by the test, so that no fuzz input can
// cause network traffic.
#pragma once

#include <optional>

#include "drivers/tcp/connection.hpp"
#include "fabric/driver.hpp"
#include "fuzz/target.hpp"

namespace ulnet::fuzz {

/// A link that never connects. Without a connection it fails each message or, if the peer's address
/// is odd, queues it to simulate a peer that has stopped reading.
class SocketLink final : public fabric::Link, private tcp::Connection::Owner {
 public:
  SocketLink(fabric::LinkContext& context, std::vector<wire::Header>& sent_headers)
      : context_(context), sent_headers_(sent_headers) {}

  void connect(tcp::Handshake handshake) {
    static Bytes scratch(tcp::scratch_bytes);
    is_narrow_ = handshake.peer_hello.version != tcp::large_version;
    connection_.emplace(static_cast<Owner&>(*this), context_, scratch, std::move(handshake),
                        tcp::ConnectionType::control);
  }

  void send(fabric::OutgoingMessage& message) override {
    const wire::Header& header = message.header;
    EXPECT_STREQ(wire::validate_header(header), nullptr);
    const bool is_encodable =
        !is_narrow_ || !(header.source.nid.is_large() || header.destination.nid.is_large());
    if (connection_ && is_encodable) {
      sent_headers_.push_back(header);
      connection_->send(message);
    } else if (context_.peer.address()[0] % 2 == 1) {
      stalled_messages_.push_back(message);
    } else {
      context_.on_send_complete(message, &connection_lost_error_);
    }
  }

  [[nodiscard]] bool is_lingering() const override { return false; }
  [[nodiscard]] bool is_idle() const override { return !connection_ && stalled_messages_.empty(); }

  void close(const Error& error) override {
    context_.on_link_failure(error);
    if (connection_) connection_->abort(error);
    connection_.reset();
    disconnect_job_.unlink();
    while (fabric::OutgoingMessage* message = base::pop(stalled_messages_)) {
      context_.on_send_complete(*message, &error);
    }
  }

 private:
  void fail(Error error) override {
    expect_one_line(error.message);
    context_.loop.defer(disconnect_job_);
  }
  void send_zero_copy_ack(std::uint64_t cookie) override {
    connection_.value().send(tcp::Noop{cookie, cookie});
  }
  void disconnect() { close(connection_lost_error_); }

  const Error connection_lost_error_{.code = Errc::connection_lost, .message = "connection lost"};
  fabric::LinkContext& context_;
  std::vector<wire::Header>& sent_headers_;
  bool is_narrow_ = true;
  std::optional<tcp::Connection> connection_;
  fabric::OutgoingList stalled_messages_;
  runtime::Job disconnect_job_{runtime::Delegate::bind<&SocketLink::disconnect>(this)};
};

class SocketDriver final : public fabric::Driver {
 public:
  explicit SocketDriver(std::vector<wire::Header>& sent_headers) : sent_headers_(sent_headers) {}

  Result<void> start_interface(fabric::NodeContext& node, std::size_t /*interface*/) override {
    node_ = &node;
    return {};
  }
  std::unique_ptr<fabric::Link> create_link(fabric::LinkContext& context) override {
    return std::make_unique<SocketLink>(context, sent_headers_);
  }

  /// Call it on the worker that owns `peer`.
  [[nodiscard]] SocketLink& get_link(const Nid& local_nid, const Nid& peer) const {
    return static_cast<SocketLink&>(node_->get_link(local_nid, peer));
  }

 private:
  std::vector<wire::Header>& sent_headers_;
  const fabric::NodeContext* node_ = nullptr;
};

}  // namespace ulnet::fuzz
