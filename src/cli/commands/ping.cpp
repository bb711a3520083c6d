// ulnet ping and ulnet discover: query the NIDs of peers, like the lnetctl commands.
#include <algorithm>
#include <cerrno>
#include <cmath>
#include <memory>
#include <ulnet/format.hpp>

#include "cli/callers/hosted_command.hpp"
#include "cli/callers/node_flags.hpp"
#include "cli/commands/commands.hpp"
#include "cli/program/values.hpp"
#include "config/document.hpp"
#include "daemon/daemon.hpp"
#include "daemon/descriptor_reservation.hpp"
#include "daemon/reply.hpp"
#include "probe/pinger.hpp"

namespace ulnet::cli {
namespace {

using config::Document;
using daemon::Reply;
using probe::PingTarget;
using Targets = std::vector<PingTarget*>;

/// Starting more pings at once would delay the node's other traffic.
constexpr std::size_t max_hosted_batch_size = 4096;

struct PingOptions {
  std::vector<Nid> targets;
  bool discover = false;
  Duration timeout = std::chrono::seconds(5);
  bool json = false;
  NodeOptions node;
};

/// Uses lnetctl's keys and adds the round-trip time. Only JSON output includes each NID's status.
Document to_document(const probe::PingReply& reply, bool with_status) {
  Document row{{"primary nid", to_string(reply.peer.primary)},
               {"Multi-Rail", reply.peer.multi_rail}};
  for (const auto& [nid, is_up] : reply.peer.interfaces) {
    Document& peer_ni = row["peer ni"].emplace_back(Document{{"nid", to_string(nid)}});
    if (with_status) peer_ni["status"] = is_up ? "up" : "down";
  }
  const std::chrono::duration<double, std::micro> round_trip = reply.round_trip;
  row["round_trip_us"] = std::round(round_trip.count() * 10) / 10;
  return row;
}

void print_list(const Reply& list, Reply::Format format, Caller& caller,
                void (Caller::*print)(std::string_view)) {
  if (list.is_empty()) return;
  std::ignore = list.write(format, [&](std::string_view text) {
    (caller.*print)(text);
    return true;
  });
}

void print_targets_json(const Targets& targets, const char* verb, Caller& caller) {
  Reply rows;
  rows.add_list(verb, targets, [](const PingTarget* target) {
    const auto& [nid, result] = *target;
    Document row{{"nid", to_string(nid)}};
    row.update(result ? to_document(*result, true) : Document{{"error", result.error().message}});
    return row;
  });
  print_list(rows, Reply::Format::json, caller, &Caller::print);
}

/// Prints replies to standard output and failures to standard error, in lnetctl's YAML format.
void print_targets_yaml(const Targets& targets, const char* verb, Caller& caller) {
  Targets answered_targets;
  Targets failed_targets;
  for (PingTarget* const target : targets) {
    (target->result ? answered_targets : failed_targets).push_back(target);
  }
  Reply replies;
  replies.add_list(verb, std::move(answered_targets),
                   [](const PingTarget* target) { return to_document(*target->result, false); });
  print_list(replies, Reply::Format::yaml, caller, &Caller::print);
  Reply failures;
  failures.add_list("manage", std::move(failed_targets), [verb](const PingTarget* target) {
    Document item;
    item[verb] = {{"errno", -EIO},
                  {"descr", std::format("failed to {} {}: {}", verb, target->nid,
                                        target->result.error().message)}};
    return item;
  });
  print_list(failures, Reply::Format::yaml, caller, &Caller::print_error);
}

/// Pings in batches that fit the free descriptors of the daemon's `node`. Connections to live peers
/// stay open, because a peer may already have sent on them.
void ping_from_daemon(const Node& node, std::span<PingTarget* const> targets,
                      const PingOptions& options, const std::stop_token& stop) {
  const std::vector<Nid>& sources = options.node.config.nids;
  daemon::DescriptorReservation reservation;
  // A single ping is always possible, so that a node at its limit can still be diagnosed.
  const bool is_single = targets.size() == 1;
  while (!targets.empty() && !stop.stop_requested()) {
    const auto batch = targets.first(
        is_single ? 1 : reservation.reserve(std::min(targets.size(), max_hosted_batch_size)));
    if (batch.empty()) break;
    targets = targets.subspan(batch.size());
    probe::ping_all(
        node, batch, options.timeout, stop,
        {.source = sources.empty() ? Nid{} : sources.front(), .discover = options.discover});
    std::vector<Nid> silent_peers;
    for (const PingTarget* const target : batch) {
      if (target->result) continue;
      const Errc code = target->result.error().code;
      if (code == Errc::timed_out || code == Errc::cancelled) silent_peers.push_back(target->nid);
      if (!is_single) reservation.release(1);
    }
    if (!silent_peers.empty()) abandon_connects(node, silent_peers);
  }
  const Error error =
      stop.stop_requested()
          ? Error{.code = Errc::cancelled, .message = "cancelled"}
          : Error{.code = Errc::busy,
                  .message = std::format("not sent: the node is near its limit of {} open files; "
                                         "raise RLIMIT_NOFILE for `ulnet serve`",
                                         daemon::get_descriptor_limit())};
  for (PingTarget* const target : targets) target->result = fail(error);
}

ExitStatus run_ping(const PingOptions& options, Caller& caller) {
  std::vector<PingTarget> targets(options.targets.size());
  Targets target_pointers;
  for (PingTarget& target : targets) {
    target.nid = options.targets[target_pointers.size()];
    target_pointers.push_back(&target);
  }
  if (const daemon::Daemon* const daemon = caller.get_daemon()) {
    ping_from_daemon(daemon->node, target_pointers, options, caller.get_stop_token());
  } else {
    probe::ping_all(options.node, target_pointers, options.timeout, caller.get_stop_token());
  }

  (options.json ? print_targets_json : print_targets_yaml)(
      target_pointers, options.discover ? "discover" : "ping", caller);
  const auto has_reply = [](const PingTarget& target) { return target.result.has_value(); };
  return std::ranges::all_of(targets, has_reply) ? ExitStatus::success : ExitStatus::failure;
}

void add_common_options(Flags flags, PingOptions& options) {
  add_nids_option(flags,
                  {.name = "nids",
                   .value_name = "NID",
                   .help = "NIDs, or ranges such as 192.0.2.[1-9]@tcp",
                   .required = true},
                  options.targets);
  flags.add_option({.name = "--timeout",
                    .value_name = "SECONDS",
                    .help = "Reply timeout",
                    .default_value = format_seconds_value(options.timeout)},
                   options.timeout, parse_seconds);
  flags.add_flag("--json", "Print JSON", options.json);
}

}  // namespace

void declare_ping(Flags flags, Caller& caller) {
  const auto options = std::make_shared<PingOptions>();
  add_common_options(flags, *options);
  flags.add_option({.name = "--source",
                    .value_name = "NID",
                    .help = "Source NID",
                    .default_value = default_source_help},
                   [options, &caller](const std::string& text) {
                     return caller.resolver.resolve_nid(text).transform(
                         [&](const Nid& nid) { options->node.config.nids = {nid}; });
                   });
  add_node_flags(flags, options->node, caller);
  flags.set_action([options, &caller] {
    return run_hosted(caller,
                      {.node = options->node, .peers = options->targets, .can_select_source = true},
                      [&] { return run_ping(*options, caller); });
  });
}

void declare_discover(Flags flags, Caller& caller) {
  const auto options = std::make_shared<PingOptions>();
  options->discover = true;
  add_common_options(flags, *options);
  flags.add_ignored_flag("--force", "Ignored: known peers are always pinged again");
  caller.add_control_option(flags);
  flags.set_action([options, &caller] {
    return caller.run_in_daemon({.level = DaemonAccess::Level::use},
                                [&](const daemon::Daemon& daemon) {
                                  const auto stall_check = daemon.check_stalls();
                                  return stall_check ? run_ping(*options, caller)
                                                     : caller.report_error(stall_check.error());
                                });
  });
}

}  // namespace ulnet::cli
