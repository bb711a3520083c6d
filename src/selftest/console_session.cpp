#include "selftest/console_session.hpp"

#include <algorithm>
#include <chrono>
#include <ulnet/format.hpp>

namespace ulnet::selftest {
namespace {

constexpr Name session_name{"ulnet"};
/// A node that timed out may only be stalled, so it is still sent REMOVE_SESSION, with this
/// timeout.
constexpr Duration remove_session_timeout = std::chrono::milliseconds(200);
constexpr Duration batch_poll_interval = std::chrono::milliseconds(10);
/// No request lists a node's batches. `lst` numbers them from 1 since its module was loaded.
constexpr std::uint64_t max_lst_batch = 1024;

}  // namespace

ConsoleSession::ConsoleSession(const ConsoleContext& context)
    : worker_(context.node.worker()), context_(context), lease_(context.node) {}

ConsoleNode& ConsoleSession::find_or_add_member(const Nid& nid) {
  ConsoleNode*& entry = by_nid_[nid];
  if (entry == nullptr) entry = &members_.emplace_back(ConsoleNode{.nid = nid});
  return *entry;
}

void ConsoleSession::begin_session(const ResolvedNodes& nodes) {
  for (ConsoleNode& member : members_) {
    if (const Result<ResolvedNode>& resolved = nodes.at(member.nid)) {
      member.control_nid = resolved->control_nid;
      member.info = resolved->info;
    } else {
      mark_failed(member, resolved.error());
    }
  }
  drop_aliases();
  for_each_active(&ConsoleNode::is_active,
                  [this](ConsoleNode& member) { return make_session(member, false); });
  replace_abandoned_sessions();
}

void ConsoleSession::end_session() {
  for_each_matching(
      [](const ConsoleNode& member) { return member.running_units > 0 && !member.timed_out; },
      [this](ConsoleNode& member) { return abort_batches(member, lease_.get_id(), client_batch); });
  for_each_matching(
      [](const ConsoleNode& member) { return member.may_hold_session; },
      [this](ConsoleNode& member) { return remove_session(member, lease_.get_id()); });
  for (const ConsoleNode& member : members_) {
    if (member.timed_out) {
      context_.timed_out_nids.insert(member.nid);
    } else {
      context_.timed_out_nids.erase(member.nid);
    }
  }
}

/// Fails each member that has the primary NID of an earlier one, to avoid counting a node twice.
void ConsoleSession::drop_aliases() {
  std::map<Nid, Nid> nid_by_primary;
  for (ConsoleNode& member : members_) {
    if (!member.is_active()) continue;
    const auto [first, is_new] = nid_by_primary.try_emplace(member.info.primary, member.nid);
    if (!is_new) {
      member.deactivate(Failure::unavailable,
                        std::format("this NID belongs to the same node as {}", first->second));
    }
  }
}

/// Never retried: each MAKE_SESSION adds a reference that needs its own REMOVE_SESSION.
Task<> ConsoleSession::make_session(ConsoleNode& member, bool force) {
  const SessionId& id = lease_.get_id();
  const MakeSession request{.session = id, .force = force ? 1U : 0U, .name = session_name};
  Call call(worker_, context_.get_initial_timeout(member.nid));
  const auto reply = co_await call.send(member.control_nid, request, known_features);
  member.may_hold_session = reply ? reply->body.session == id : reply.error().may_have_arrived;
  if (!reply) {
    mark_failed(member, reply.error());
    if (member.timed_out && member.may_hold_session) {
      member.deactivate(
          Failure::unavailable,
          member.problem + "; load lnet_selftest on the node, or run `ulnet serve --selftest`");
    }
    co_return;
  }
  const MakeSessionReply& body = reply->body;
  member.supports_pinning = body.extension == pinning_magic;
  if (body.status == Status::busy) {
    member.conflicting_session = body.session;
    member.deactivate(
        Failure::unavailable,
        std::format(
            "node is busy with session {:?} of console {}; end that session, or use --force",
            text_of(body.name), body.session.console.unpack()));
  } else if (check_reply(member, body.status, body.session) &&
             reply->header.features != known_features) {
    member.deactivate(Failure::unavailable,
                      std::format("node has session features {:#x}, expected {:#x}",
                                  reply->header.features, known_features));
  }
}

void ConsoleSession::replace_abandoned_sessions() {
  const auto is_busy = [](const ConsoleNode& member) {
    return !member.conflicting_session.is_none();
  };
  if (std::ranges::none_of(members_, is_busy)) return;
  const HostAddresses host;
  for_each_matching(
      [&](const ConsoleNode& member) {
        return is_busy(member) &&
               (context_.options.force ||
                is_abandoned(member.conflicting_session, member.control_nid, host));
      },
      [this](ConsoleNode& member) { return replace_session(member); });
}

/// Without `force`, removes the session by its ID: a forced MAKE_SESSION could replace a newer one.
Task<> ConsoleSession::replace_session(ConsoleNode& member) {
  member.reactivate();
  const bool force = context_.options.force;
  co_await abort_batches(member, member.conflicting_session, force ? max_lst_batch : client_batch);
  if (!force) co_await remove_session(member, member.conflicting_session);
  if (member.is_active()) co_await make_session(member, force);
}

/// Lustre 2.15's selftest thread deadlocks if a session ends while one of its batches runs.
Task<> ConsoleSession::abort_batches(ConsoleNode& member, SessionId session,
                                     std::uint64_t last_batch) {
  for (std::uint64_t batch = 1; batch <= last_batch; ++batch) {
    if (!co_await abort_batch(member, session, batch)) break;
  }
}

/// Returns true if the batch has stopped, or if the session has no such batch.
Task<bool> ConsoleSession::abort_batch(ConsoleNode& member, SessionId session,
                                       std::uint64_t batch) {
  const Instant deadline = std::chrono::steady_clock::now() + context_.options.timeout;
  Batch request{.session = session, .batch = batch, .opcode = Batch::Opcode::stop, .abort = 1};
  while (std::chrono::steady_clock::now() < deadline) {
    Call call(worker_, context_.options.timeout);
    const auto reply = co_await call.send(member.control_nid, request, known_features);
    if (!reply) break;
    if (reply->body.status != Status::ok) co_return reply->body.status == Status::no_entry;
    if (request.opcode == Batch::Opcode::query) {
      if (reply->body.active == 0) co_return true;
      std::ignore = co_await worker_.sleep(batch_poll_interval);
    }
    request.opcode = Batch::Opcode::query;
  }
  co_return false;
}

Task<> ConsoleSession::remove_session(ConsoleNode& member, SessionId session) {
  const RemoveSession request{.session = session};
  Call call(worker_, member.timed_out ? remove_session_timeout : context_.options.timeout);
  const auto reply = co_await call.send(member.control_nid, request, known_features);
  if (!reply && member.is_active()) mark_failed(member, reply.error());
}

void ConsoleSession::mark_failed(ConsoleNode& member, const Error& error) {
  const bool is_local_error = error.code < Errc::unreachable;
  member.deactivate(is_local_error ? Failure::unavailable : Failure::network, error.message);
  member.timed_out = error.code == Errc::timed_out || error.code == Errc::unreachable;
}

bool ConsoleSession::check_reply(ConsoleNode& member, Status status,
                                 const SessionId& session) const {
  const SessionId& id = lease_.get_id();
  if (status == Status::ok && session == id) return true;
  std::string problem;
  if (session == id || !member.may_hold_session) {
    problem = "node rejected the request: " + to_string(status);
  } else if (session.is_none()) {
    problem = "node has lost the session, possibly because of a restart";
  } else {
    problem = std::format("console {} replaced the session on this node", session.console.unpack());
  }
  member.deactivate(status == Status::no_rail ? Failure::no_rail : Failure::unavailable,
                    std::move(problem));
  return false;
}

}  // namespace ulnet::selftest
