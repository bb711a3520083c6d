// The link of a client, which has a PID of its own. While it is connected, it takes part in
// answering the peer's discovery, and it sends no request before some process does.
#pragma once

#include <optional>

#include "drivers/tcp/link.hpp"
#include "drivers/tcp/responder.hpp"

namespace ulnet::tcp {

class ClientLink final : public Link {
 public:
  using Link::Link;

  void send(fabric::OutgoingMessage& message) override;
  [[nodiscard]] bool is_lingering() const override;

 private:
  void on_connected(bool keeps_pid) override;
  void on_failure(const Error& error) override;
  void start_responder_if_required();
  void on_responder_ready() { resume_sending(); }

  /// True while connected to a peer that would accept this host's connection as PID 12345.
  bool can_respond_ = false;
  std::optional<Responder> responder_;
};

}  // namespace ulnet::tcp
