// ulnet peer add|del|show|list
#include <ulnet/format.hpp>

#include "cli/callers/node_flags.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/control_command.hpp"

namespace ulnet::cli {
namespace {

using daemon::Daemon;
using daemon::Notes;

struct PeerOptions : daemon::PeerRequest {
  daemon::Detail detail{};
};

void add_peer_options(Flags flags, PeerOptions& options) {
  flags.add_option({.name = "--prim_nid",
                    .value_name = "NID",
                    .help = "Primary NID of the peer",
                    .default_value = "the first --nid"},
                   options.primary,
                   std::bind_front(&NidResolver::resolve_nid, &flags.get_resolver()));
  add_nids_option(flags,
                  {.name = "--nid",
                   .value_name = "NIDS",
                   .help = "NIDs of the peer, or ranges such as 192.0.2.[1-9/2]@tcp"},
                  options.nids);
}

}  // namespace

void declare_peer(Flags peer, Caller& caller) {
  const auto options = std::make_shared<PeerOptions>();

  ControlCommand add_command(peer.add_subcommand("add", "Add a peer, or add NIDs to a peer"),
                             caller, "peer_ni", "add");
  add_peer_options(add_command.flags, *options);
  add_command.flags.add_flag("--non_mr", "Mark the peer as not Multi-Rail",
                             options->non_multi_rail);
  add_command.flags.add_ignored_flag("--lock_prim",
                                     "Ignored: discovery never changes a configured peer's NIDs");
  add_command.set_change_action(
      [options](Daemon& daemon, Notes& notes) { return handle_add(daemon, *options, notes); });

  ControlCommand del_command(peer.add_subcommand("del", "Remove a peer, or some of its NIDs"),
                             caller, "peer_ni", "del");
  add_peer_options(del_command.flags, *options);
  del_command.flags.add_ignored_flag("--force", "Ignored: removal never requires it");
  del_command.set_change_action(
      [options](Daemon& daemon, Notes&) { return handle_remove(daemon, *options); });

  ControlCommand show_command(peer.add_subcommand("show", "List peers and their NIDs"), caller,
                              "peer", "show");
  add_nids_option(
      show_command.flags,
      {.name = "--nid", .value_name = "NIDS", .help = "Show only the peers that have these NIDs"},
      options->nids);
  show_command.add_verbose_option(options->detail);
  show_command.set_show_action([options](Daemon& daemon) -> Result<daemon::Reply> {
    daemon::Reply reply;
    add_peer_list(reply, daemon, options->detail, options->nids);
    if (options->nids.empty() || !reply.is_empty()) return reply;
    return make_errno_error(ENOENT, std::format("no known peer has NID {}", options->nids.front()));
  });

  ControlCommand(peer.add_subcommand("list", "List peers' primary NIDs"), caller, "peer", "show")
      .set_show_action([](Daemon& daemon) {
        daemon::Reply reply;
        add_primary_nid_list(reply, daemon);
        return reply;
      });
}

}  // namespace ulnet::cli
