#include "probe/connection_check.hpp"

#include <array>
#include <chrono>
#include <ulnet/format.hpp>
#include <utility>

namespace ulnet::probe {
namespace {

Step get_failed_step(const Error& error) {
  switch (error.code) {
    case Errc::no_route:
    case Errc::unreachable:
    case Errc::system:
      return Step::route;
    case Errc::no_listener:
      return Step::port;
    case Errc::source_port_refused:
      return Step::source_port;
    case Errc::wrong_nid:
    case Errc::refused:
      return Step::handshake;
    case Errc::protocol:
      return error.cause == Cause::invalid_ping_buffer ? Step::ping : Step::handshake;
    default:
      if (error.cause == Cause::no_connect_response) return Step::port;
      return error.cause == Cause::no_handshake_response ? Step::handshake : Step::ping;
  }
}

std::string_view get_default_remedy(Step step) {
  switch (step) {
    case Step::local_interface:
      return "set --source to a NID that this host can use";
    case Step::route:
      return "set --source to a NID on the peer's net, or give a route to that net with --route or "
             "--config";
    case Step::handshake:
      return "check that `lctl list_nids` on the peer lists this NID";
    default:
      return "on the peer, check that `lnetctl net show` reports LNet as up, and read the kernel "
             "log";
  }
}

/// A tcp acceptor closes the connection both for a wrong NID and for a source port above 1023.
/// Returns `error` with the actual cause, if another connection shows it.
Error resolve_closed_connection(const TcpPath& path, Error error,
                                const lustre::Deadline& deadline) {
  const bool is_privileged = error.cause == Cause::wrong_nid_or_source_port;
  if (!is_privileged && error.code != Errc::source_port_refused) return error;
  const Result<bool> is_refused = is_source_port_refused(path, deadline);
  if (!is_refused || (*is_refused && !is_privileged)) return error;
  if (*is_refused) {
    return {.code = Errc::source_port_refused,
            .message =
                "the peer closes the connection before it reads a request, although the "
                "local port is below 1024: NAT or a proxy probably translates it; exempt "
                "LNet from the translation, or set accept=all on the peer"};
  }
  return {.code = Errc::wrong_nid,
          .message =
              "wrong NID or net: the peer closes the connection after the request for this "
              "NID; compare the net name and number with `lctl list_nids` on the peer"};
}

}  // namespace

Finding make_ping_finding(const Nid& peer, const PingReply& reply) {
  const std::chrono::duration<double, std::milli> round_trip = reply.round_trip;
  return {.step = Step::ping,
          .subject = to_string(peer),
          .detail = std::format("replied in {:.2f} ms", round_trip.count())};
}

Findings check_connection(const TcpPath& path, const Result<PingReply>& ping,
                          const lustre::Deadline& deadline) {
  const std::string subject = to_string(path.peer);
  Findings findings{
      {Step::route, subject, CheckStatus::pass, std::format("direct, from {}", path.source)},
      {Step::port, subject, CheckStatus::pass, "the port is open"},
      {Step::source_port, subject, CheckStatus::pass, "the peer accepts the local source port"},
      {Step::handshake, subject, CheckStatus::pass, "the peer runs LNet and has this NID"}};
  if (ping) {
    findings.push_back(make_ping_finding(path.peer, *ping));
    return findings;
  }

  const bool is_tcp = path.peer.net().type == NetType::tcp;
  const Error error =
      is_tcp ? resolve_closed_connection(path, ping.error(), deadline) : ping.error();
  const Step failed_step = get_failed_step(error);
  const bool is_source_port_suspect = error.cause == Cause::wrong_nid_or_source_port;
  const Step first_unconfirmed_step = is_source_port_suspect ? Step::source_port : failed_step;
  std::erase_if(findings,
                [&](const Finding& finding) { return finding.step >= first_unconfirmed_step; });
  findings.push_back(
      make_failure(failed_step, subject, error.message, get_default_remedy(failed_step)));
  if (is_source_port_suspect && !is_tcp) {
    findings.back().remedy += "; if the NID is correct, run as root or with CAP_NET_BIND_SERVICE";
  }
  return findings;
}

Finding make_startup_finding(const Error& error) {
  const bool is_route = error.code == Errc::unreachable || error.code == Errc::no_route;
  const Step step = is_route ? Step::route : Step::local_interface;
  return make_failure(step, error.peer.is_any() ? "" : to_string(error.peer), error.message,
                      get_default_remedy(step));
}

}  // namespace ulnet::probe
