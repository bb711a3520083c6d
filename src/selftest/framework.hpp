// Serves framework RPCs from consoles on a test node.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <stop_token>
#include <string_view>
#include <ulnet/callback.hpp>
#include <ulnet/task.hpp>
#include <ulnet/timer.hpp>
#include <vector>

#include "selftest/request_receiver.hpp"
#include "selftest/resources.hpp"
#include "selftest/session.hpp"

namespace ulnet::selftest {

/// Owns the node's single session. Must be used only on worker 0.
class Framework {
 public:
  /// The limit of concurrent requests; further ones are dropped. Requests are not charged to the
  /// memory budget, so that a session that has exhausted it can still be removed.
  static constexpr std::size_t max_requests = 256;

  Framework(std::shared_ptr<Resources> resources, Callback<void()> on_session_end);

  /// Ends the session and stops receiving requests. Destroy the object only once is_idle().
  void close();
  [[nodiscard]] bool is_idle();

 private:
  bool dispatch_request(const ReceivedRequest& incoming);
  template <class Request>
  bool try_dispatch(const ReceivedRequest& incoming);
  template <class Request>
  Task<> handle_request(ReplyAddress reply_address, Received<Request> request, Message bytes);
  [[nodiscard]] bool is_compatible(ServiceId service, const Header& header) const;

  MakeSessionReply make_reply(const Received<MakeSession>& request);
  GenericReply make_reply(const Received<RemoveSession>& request);
  DebugReply make_reply(const Received<Debug>& request);
  std::optional<BatchReply> make_reply(const Received<Batch>& request);
  StatReply make_reply(const Received<Stat>& request);

  Task<std::optional<GenericReply>> add_test(ReplyAddress reply_address, Received<AddTest> request,
                                             Message bytes);
  [[nodiscard]] Status validate_test(const AddTest& request) const;
  Status register_test(const AddTest& request, std::optional<ClientTest::Parameters> parameters);

  /// Returns null unless `id` identifies the current session.
  [[nodiscard]] Session* find_session(const SessionId& id) const;
  [[nodiscard]] std::uint32_t get_timeout_seconds() const;
  void end_session(std::string_view reason);
  void reap_zombies();

  std::shared_ptr<Resources> resources_;
  Worker& worker_;
  Callback<void()> on_session_end_;
  std::unique_ptr<Session> session_;
  /// Ended sessions that still have RPCs in flight.
  std::vector<std::unique_ptr<Session>> zombies_;
  Timer session_timer_;
  std::size_t active_request_count_ = 0;
  std::stop_source stop_source_;
  std::stop_token stop_token_ = stop_source_.get_token();
  RequestReceiver receiver_;
};

}  // namespace ulnet::selftest
