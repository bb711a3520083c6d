// The console's side of a session: the test nodes, and framework RPCs to them.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <ulnet/selftest.hpp>
#include <ulnet/task.hpp>
#include <utility>
#include <vector>

#include "selftest/call.hpp"
#include "selftest/node_resolver.hpp"
#include "selftest/rate_meter.hpp"
#include "selftest/session_lease.hpp"

namespace ulnet::selftest {

// Separate batches, so that the client test has index 1 even on a node with both roles.
inline constexpr std::uint64_t server_batch = 1;
inline constexpr std::uint64_t client_batch = 2;

enum class Failure : std::uint8_t {
  none,
  /// A message was lost or corrupted, or the node is unreachable.
  network,
  /// The node cannot run the test: it is busy, it lacks the service or the memory, or the console
  /// cannot send to it.
  unavailable,
  /// See Status::no_rail.
  no_rail,
};

struct ConsoleNode {
  [[nodiscard]] bool is_active() const { return problem.empty(); }
  [[nodiscard]] bool is_client() const { return !servers.empty(); }
  [[nodiscard]] bool is_server() const { return client_count > 0; }
  void deactivate(Failure cause, std::string description) {
    failure = cause;
    problem = std::move(description);
  }
  void reactivate() { deactivate(Failure::none, {}); }

  Nid nid;
  /// The destination of the console's requests. See ResolvedNode.
  Nid control_nid{};
  PeerInfo info{};
  bool supports_pinning = false;
  std::vector<ConsoleNode*> servers{};
  std::size_t client_count = 0;

  /// The reason the node left the test. Once set, the node is sent only REMOVE_SESSION.
  std::string problem{};
  Failure failure = Failure::none;
  /// The test failure of a node that stayed in the session.
  std::string diagnosis{};
  bool timed_out = false;
  bool may_hold_session = false;
  /// The session because of which the node rejected this one.
  SessionId conflicting_session{};
  std::uint32_t requests_since_sample = 0;
  std::uint32_t running_units = 0;
  RateMeter meter{};
};

/// Methods block the calling thread while their coroutines run on worker 0.
class ConsoleSession {
 public:
  explicit ConsoleSession(const ConsoleContext& context);

  ConsoleNode& find_or_add_member(const Nid& nid);
  std::deque<ConsoleNode>& get_members() { return members_; }

  void begin_session(const ResolvedNodes& nodes);
  void end_session();

  /// Runs the coroutine `step(member)` concurrently for all active members that satisfy
  /// `predicate`.
  template <class Predicate, class Step>
  void for_each_active(Predicate predicate, Step step) {
    for_each_matching(
        [&](ConsoleNode& member) { return member.is_active() && std::invoke(predicate, member); },
        step);
  }

  /// Returns nullopt, and deactivates `member`, if the RPC fails or its reply has an error status.
  template <class Request>
  Task<std::optional<typename Request::Reply>> send_request(ConsoleNode& member, Request request,
                                                            Bulk bulk = {}) {
    request.session = lease_.get_id();
    ++member.requests_since_sample;
    Call call(worker_, context_.options.timeout);
    const auto reply = co_await call.send(member.control_nid, request, known_features, bulk);
    if (!reply) {
      mark_failed(member, reply.error());
    } else if (check_reply(member, reply->body.status, reply->body.session)) {
      co_return reply->body;
    }
    co_return std::nullopt;
  }

 private:
  template <class Predicate, class Step>
  void for_each_matching(Predicate predicate, Step step) {
    std::vector<Task<>> steps;
    for (ConsoleNode& member : members_) {
      if (predicate(member)) steps.push_back(step(member));
    }
    worker_.run(when_all(std::move(steps)));
  }

  void drop_aliases();
  Task<> make_session(ConsoleNode& member, bool force);
  void replace_abandoned_sessions();
  Task<> replace_session(ConsoleNode& member);
  Task<bool> abort_batch(ConsoleNode& member, SessionId session, std::uint64_t batch);
  Task<> abort_batches(ConsoleNode& member, SessionId session, std::uint64_t last_batch);
  Task<> remove_session(ConsoleNode& member, SessionId session);
  static void mark_failed(ConsoleNode& member, const Error& error);
  bool check_reply(ConsoleNode& member, Status status, const SessionId& session) const;

  Worker& worker_;
  const ConsoleContext& context_;
  SessionLease lease_;
  std::deque<ConsoleNode> members_;
  std::map<Nid, ConsoleNode*> by_nid_;
};

}  // namespace ulnet::selftest
