#include "node/drain.hpp"

#include <algorithm>
#include <map>
#include <ulnet/control.hpp>
#include <ulnet/format.hpp>

#include "base/text.hpp"
#include "node/poll_until.hpp"
#include "node/worker_updates.hpp"

namespace ulnet {
namespace {

using namespace std::chrono_literals;

/// Long enough for the responses to the last requests to arrive.
constexpr Duration router_idle_time = 1s;
constexpr Duration interface_idle_time = 250ms;
constexpr Duration idle_timeout = 5s;
constexpr Duration idle_poll_period = 20ms;
constexpr Duration user_poll_period = 200ms;

/// A kernel's router checks are a second or two late.
Duration get_check_wait_time(const Node& node) {
  const Tunables values = tunables(node);
  if (!values.routing) return Duration::zero();
  const Duration interval = values.router.peers_check_interval;
  return interval + std::max<Duration>(interval / 12, 3s);
}

/// Returns the users of this router that ignore pushes and have not checked it since its last
/// change.
std::vector<Nid> list_uninformed_users(const Node& node) {
  std::map<Nid, bool> is_informed;
  node::update_workers(node, [&](const fabric::WorkerContext& context) {
    for (const fabric::RouterUsers::Status& user : context.router_users.list_users()) {
      is_informed[user.nid] |= user.is_informed;
    }
  });
  std::vector<Nid> users;
  for (const auto& [nid, informed] : is_informed) {
    if (!informed) users.push_back(nid);
  }
  return users;
}

/// Returns the users that are still uninformed after `timeout`.
std::vector<Nid> wait_for_router_checks(const Node& node, Duration timeout) {
  std::vector<Nid> users;
  node::poll_until([&] { return (users = list_uninformed_users(node)).empty(); }, timeout,
                   user_poll_period);
  return users;
}

}  // namespace

Duration node::get_drain_timeout(const Node& node) {
  return get_check_wait_time(node) + idle_timeout;
}

void node::drain_interface(const Node& node, std::size_t interface) {
  const bool is_router = tunables(node).routing;
  if (is_router) wait_for_router_checks(node, get_check_wait_time(node));

  const Nid nid = Node::Impl::from_node(node).get_fabric().get_interfaces()[interface].nid;
  std::uint64_t previous_total = 0;
  Instant last_busy = std::chrono::steady_clock::now();
  const auto is_busy = [interface](const fabric::WorkerContext& context) {
    return context.ping_publisher.is_push_pending() || !context.local_nis[interface]->is_idle() ||
           context.local_nis[interface]->is_lingering() ||
           context.initiator.has_unanswered_on(interface);
  };
  const auto is_drained = [&] {
    const Instant now = std::chrono::steady_clock::now();
    const Counters counters = node.counters(nid);
    const std::uint64_t total = counters.received + counters.routed;
    if (std::exchange(previous_total, total) != total || is_true_on_any_worker(node, is_busy)) {
      last_busy = now;
    }
    return now - last_busy >= (is_router ? router_idle_time : interface_idle_time);
  };
  poll_until(is_drained, idle_timeout, idle_poll_period);
}

Result<void> Node::drain(Duration timeout) const {
  const auto fail_drain = [timeout](std::string_view reason) {
    return fail(Errc::timed_out, std::format("the router did not drain in {:.3g} s: {}",
                                             base::to_seconds(timeout), reason));
  };
  const Instant start_time = std::chrono::steady_clock::now();
  node::update_workers(*this,
                       [](fabric::WorkerContext& context) { context.advertise_routing(false); });

  // A peer that makes no check in a whole interval has no route through this router.
  const Duration check_wait_time = get_check_wait_time(*this);
  const std::vector<Nid> users = wait_for_router_checks(*this, std::min(timeout, check_wait_time));
  if (!users.empty() && timeout <= check_wait_time) {
    return fail_drain(std::format(
        "{} peers, such as {}, change their routes only at a router check, and had not made one; "
        "allow more than {:.3g} s",
        users.size(), users.front(), base::to_seconds(check_wait_time)));
  }

  const char* pending_work = nullptr;
  Instant last_notification_time = std::chrono::steady_clock::now();
  const Duration remaining = timeout - (last_notification_time - start_time);
  const auto is_busy = [&](const fabric::WorkerContext& context) {
    if (context.ping_publisher.is_push_pending()) {
      pending_work = "some peers had not acknowledged that routing is disabled";
      last_notification_time = context.loop.now();
      return true;
    }
    pending_work = "messages were still being forwarded";
    const Instant last_active = context.forwarder.get_last_active_time();
    // A router that has never forwarded a message has no responses to wait for.
    return !context.forwarder.is_idle() ||
           (last_active != Instant() &&
            context.loop.now() - std::max(last_notification_time, last_active) < router_idle_time);
  };
  const auto is_idle = [&] { return !node::is_true_on_any_worker(*this, is_busy); };
  if (node::poll_until(is_idle, remaining, idle_poll_period)) return {};
  return fail_drain(pending_work);
}

}  // namespace ulnet
