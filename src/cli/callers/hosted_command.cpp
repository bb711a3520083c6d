#include "cli/callers/hosted_command.hpp"

#include <netinet/in.h>

#include <algorithm>
#include <set>
#include <ulnet/format.hpp>

#include "cli/callers/local_caller.hpp"
#include "daemon/daemon.hpp"
#include "probe/one_shot.hpp"

namespace ulnet::cli {
namespace {

using daemon::Daemon;

bool can_bind_privileged_port() {
  const runtime::Descriptor probe_socket(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(IPPORT_RESERVED - 1)};
  return bind(probe_socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) ==
             0 ||
         errno != EACCES;
}

bool needs_daemon(const DaemonInfo& daemon_info, const HostedCommand& hosted) {
  const Config& config = hosted.node.config;
  const auto is_daemon_nid = [&](const Nid& nid) {
    return std::ranges::contains(daemon_info.nids, nid);
  };
  const bool is_permitted =
      daemon_info.is_caller_trusted ||
      (!hosted.file_systems.empty() &&
       std::ranges::all_of(
           hosted.file_systems,
           std::bind_front(daemon::is_allowed, std::span(daemon_info.allowed_file_systems))));
  // A command can share a tcp NID, but the daemon may supply the site's port or the privilege.
  const bool needs_daemon_on_tcp =
      is_permitted &&
      (hosted.prefers_daemon ||
       (config.tcp.port == TcpConfig{}.port && daemon_info.tcp_port != config.tcp.port) ||
       !can_bind_privileged_port());
  const auto is_hosted_source = [&](const Nid& source) {
    return is_daemon_nid(source) && (source.net().type != NetType::tcp || needs_daemon_on_tcp);
  };
  const probe::SourceSelector selector(hosted.node);
  const auto needs_daemon_route = [&](const Nid& peer) {
    return std::ranges::contains(daemon_info.routed_nets, peer.net()) &&
           !selector.has_route(peer.net());
  };
  if (!config.nids.empty()) {
    return std::ranges::any_of(config.nids, is_hosted_source) ||
           (std::ranges::any_of(config.nids, is_daemon_nid) &&
            std::ranges::any_of(hosted.peers, needs_daemon_route));
  }
  return std::ranges::any_of(hosted.peers, [&](const Nid& peer) {
    if (needs_daemon_route(peer)) return true;
    // The daemon's NID is often reachable from loopback, but that may need a privileged port.
    if (is_daemon_nid(peer) && is_permitted &&
        !config::HostAddress{.address = peer}.is_loopback()) {
      return true;
    }
    const Result<Nid> source = selector.select_source(peer);
    if (source) return is_hosted_source(*source);
    return source.error().code == Errc::nid_in_use &&
           std::ranges::contains(daemon_info.nids, peer.net(), &Nid::net);
  });
}

/// Describes the first conflict between `hosted` and the daemon's node. The flags were applied on
/// top of the daemon's settings, so any difference comes from a flag.
std::optional<std::string> find_conflict(const Daemon& daemon, const HostedCommand& hosted) {
  const config::NodeOptions& options = hosted.node;
  const Config& requested = options.config;
  const Config& actual = daemon.initial_config;
  const std::vector<Nid> nids = daemon.node.nids();
  for (const Nid& source : requested.nids) {
    if (!std::ranges::contains(nids, source)) {
      return std::format("the node does not have {}", source);
    }
  }
  for (const Nid& nid : nids) {
    if (!hosted.can_select_source && std::ranges::contains(requested.nids, nid.net(), &Nid::net) &&
        !std::ranges::contains(requested.nids, nid)) {
      return std::format("the node also sends from {}; add it to --source, or omit --source", nid);
    }
  }
  if (requested.workers != actual.workers) {
    return std::format("the node has {} workers, but --workers is {}", actual.workers,
                       requested.workers);
  }
  if (requested.o2ib.queue_depth != actual.o2ib.queue_depth) {
    return std::format("the node's o2ib queue depth is {}, but {} is requested",
                       actual.o2ib.queue_depth, requested.o2ib.queue_depth);
  }
  for (const config::ModuleParameter& parameter : config::get_module_parameters()) {
    if (const auto difference = describe_difference(parameter, actual, requested)) {
      return std::format("the node's {}", *difference);
    }
  }
  std::set<std::pair<Net, Nid>> daemon_routes;
  for (const RouteStatus& route_status : daemon.node.routes()) {
    daemon_routes.emplace(route_status.route.net, route_status.route.gateway);
  }
  Config required{.nids = nids, .routes = requested.routes};
  std::vector<std::string> ignored_notes;
  config::apply_routes_and_peers(options.site, required, ignored_notes);
  for (const Route& route : required.routes) {
    if (daemon_routes.contains({route.net, route.gateway})) continue;
    return std::format("the node has no route {}; add it with `ulnet route add`", to_string(route));
  }
  return std::nullopt;
}

}  // namespace

ExitStatus run_hosted(Caller& caller, const HostedCommand& hosted,
                      const std::function<ExitStatus()>& command) {
  if (caller.get_daemon() == nullptr) {
    caller.print_warnings(hosted.node.notes);
    // Check the output path before the command, which may run for hours.
    const auto writable =
        hosted.output_path.empty() ? Result<void>() : check_writable(hosted.output_path);
    if (!writable) return caller.report_error(writable.error());
    if (!caller.has_control_option()) {
      const auto daemon = caller.query_daemon_info();
      if (!daemon || !needs_daemon(*daemon, hosted)) return command();
    }
  }
  const auto level =
      hosted.file_systems.empty() ? DaemonAccess::Level::use : DaemonAccess::Level::files;
  return caller.run_in_daemon(
      {.level = level, .output_path = hosted.output_path, .file_systems = hosted.file_systems},
      [&](Daemon& daemon) {
        if (const auto stall_check = daemon.check_stalls(); !stall_check) {
          return caller.report_error(stall_check.error());
        }
        const auto memory = daemon.command_memory.reserve(hosted.memory_bytes);
        if (!memory) return caller.report_error(memory.error());
        const auto conflict = find_conflict(daemon, hosted);
        if (!conflict) return command();
        caller.report_error(
            {.message =
                 "this command runs inside `ulnet serve`, and its flags conflict with that node: " +
                 *conflict});
        return ExitStatus::usage;
      });
}

Result<std::shared_ptr<const Node>> get_or_start_node(const Caller& caller,
                                                      const std::function<Result<Node>()>& start) {
  if (const Daemon* const daemon = caller.get_daemon()) {
    return std::shared_ptr<const Node>(&daemon->node, [](const Node* /*borrowed*/) {});
  }
  return start().transform([](Node node) { return std::make_shared<const Node>(std::move(node)); });
}

}  // namespace ulnet::cli
