#include "drivers/o2ib/negotiation.hpp"

#include <algorithm>
#include <expected>
#include <ulnet/format.hpp>
#include <utility>

#include "base/text.hpp"

namespace ulnet::o2ib {
namespace {

/// With a queue depth of 1, a kernel sends NOOPs indefinitely.
constexpr std::uint16_t min_queue_depth = 2;

std::string format_parameters(const ConnectionParameters& parameters) {
  return std::format("queue depth {}, {} fragments and message size {}", parameters.queue_depth,
                     parameters.max_fragment_count, parameters.max_message_size);
}

/// Returns the reject reason if a value in `requested` is invalid or exceeds `limits`.
std::optional<RejectReason> validate_parameters(const ConnectionParameters& requested,
                                                const ConnectionParameters& limits) {
  if (requested.queue_depth < min_queue_depth || requested.queue_depth > limits.queue_depth) {
    return RejectReason::queue_depth;
  }
  if (requested.max_fragment_count == 0 ||
      requested.max_fragment_count > limits.max_fragment_count) {
    return RejectReason::fragments;
  }
  if (requested.max_message_size > limits.max_message_size) return RejectReason::fatal;
  return std::nullopt;
}

Result<void> decode_private_data(std::span<const std::byte> private_data, Type expected_type,
                                 Message& message) {
  if (auto result = decode(private_data, message); !result) return result;
  if (message.type == expected_type) return {};
  return make_violation("{}, expected {}", get_type_name(message.type),
                        get_type_name(expected_type));
}

ConnectionFailure make_refused_failure(std::string message, bool is_transient = false) {
  return {.error = {.code = Errc::refused, .message = std::move(message)},
          .is_transient = is_transient};
}

ConnectionFailure classify_fatal_rejection(const Rejection& rejection, bool is_privileged_port) {
  if (rejection.incarnation == 0) {
    return {
        .error = {
            .code = Errc::wrong_nid,
            .message = std::format(
                "wrong NID or net: the o2ib listener at that address does not have this NID{}",
                is_privileged_port ? "" : ", or it requires a port below 1024"),
            .cause = is_privileged_port ? Cause::unspecified : Cause::wrong_nid_or_source_port}};
  }
  if (is_privileged_port) {
    return make_refused_failure("the peer rejected the connection request; see the peer's log");
  }
  return {.error = {.code = Errc::source_port_refused,
                    .message = "the peer accepts only source ports below 1024; run as root, grant "
                               "CAP_NET_BIND_SERVICE, or configure the peer to accept all ports"}};
}

}  // namespace

std::vector<std::byte> encode_private_data(Type type, const ConnectionSetup& setup) {
  std::vector<std::byte> bytes(max_control_bytes);
  const Message message{.type = type,
                        .source = setup.local,
                        .destination = setup.peer,
                        .parameters = setup.parameters};
  bytes.resize(encode(message, bytes.data()));
  return bytes;
}

std::expected<ConnectionSetup, RejectedRequest> validate_connect_request(
    const ListenerConfig& listener_config, std::span<const std::byte> private_data,
    std::uint32_t address, std::uint16_t port) {
  Rejection rejection{.limits = {.queue_depth = listener_config.max_queue_depth,
                                 .max_fragment_count = max_rdma_fragments}};
  const auto make_rejection = [&rejection](RejectReason reason, std::string message) {
    rejection.reason = reason;
    return std::unexpected(RejectedRequest{.rejection = rejection, .message = std::move(message)});
  };

  Message message;
  if (auto result = decode_private_data(private_data, Type::connect_request, message); !result) {
    return make_rejection(RejectReason::fatal, std::move(result.error().message));
  }

  const Nid destination_nid = wire::unpack_nid(message.destination.packed_nid);
  if (!std::ranges::contains(listener_config.nids, message.destination.packed_nid,
                             wire::pack_nid)) {
    return make_rejection(RejectReason::fatal,
                          std::format("the destination NID is {}, but this address has {}",
                                      destination_nid, base::join(listener_config.nids, ", ")));
  }
  rejection.incarnation = listener_config.incarnation;
  const bool is_privileged = port < 1024;
  if (!is_privileged && listener_config.accept == Accept::secure) {
    return make_rejection(
        RejectReason::fatal,
        std::format("source port {} is above 1023, and o2ib.accept is secure", port));
  }
  const Nid source_nid = wire::unpack_nid(message.source.packed_nid);
  if (!source_nid.is_neighbour_of(destination_nid) || source_nid == destination_nid ||
      (!is_privileged && source_nid.address()[0] != address)) {
    return make_rejection(RejectReason::fatal,
                          std::format("source NID {} is invalid for this connection", source_nid));
  }
  if (message.destination.incarnation != 0 &&
      message.destination.incarnation != listener_config.incarnation) {
    return make_rejection(
        RejectReason::stale,
        std::format("destination incarnation {} is stale, expected {}",
                    message.destination.incarnation, listener_config.incarnation));
  }

  ConnectionParameters& requested = message.parameters;
  if (listener_config.clamps_queue_depth) {
    requested.queue_depth = std::min(requested.queue_depth, listener_config.max_queue_depth);
  }
  if (const auto reason = validate_parameters(requested, rejection.limits)) {
    return make_rejection(
        *reason, std::format("the peer requested {}, but the local limits are {}",
                             format_parameters(requested), format_parameters(rejection.limits)));
  }
  requested.max_message_size = max_message_bytes;
  return ConnectionSetup{.local = {.packed_nid = wire::pack_nid(destination_nid),
                                   .incarnation = listener_config.incarnation},
                         .peer = message.source,
                         .parameters = requested};
}

Result<ConnectionSetup> validate_connect_ack(const ConnectionSetup& offer,
                                             std::span<const std::byte> private_data) {
  Message message;
  if (auto result = decode_private_data(private_data, Type::connect_ack, message); !result) {
    return fail(std::move(result.error()));
  }
  if (message.destination != offer.local) {
    return make_violation("CONNACK for {} (incarnation {}), expected {} (incarnation {})",
                          wire::unpack_nid(message.destination.packed_nid),
                          message.destination.incarnation, wire::unpack_nid(offer.local.packed_nid),
                          offer.local.incarnation);
  }
  if (message.source.packed_nid != offer.peer.packed_nid) {
    return fail(Errc::wrong_nid, std::format("the node at that address has NID {}",
                                             wire::unpack_nid(message.source.packed_nid)));
  }
  if (validate_parameters(message.parameters, offer.parameters)) {
    return make_violation("CONNACK with {}, but the request had {}",
                          format_parameters(message.parameters),
                          format_parameters(offer.parameters));
  }
  return ConnectionSetup{
      .local = offer.local, .peer = message.source, .parameters = message.parameters};
}

ConnectionFailure handle_rejection(const Rejection& rejection, bool is_privileged_port,
                                   ConnectionParameters& offer) {
  if (rejection.version != protocol_version) {
    return make_refused_failure(std::format("the peer uses o2iblnd version {:#x}, expected {:#x}",
                                            rejection.version, protocol_version));
  }
  const ConnectionParameters& limits = rejection.limits;
  std::string mismatch = std::format("the request had {}, but the peer's limits are {}",
                                     format_parameters(offer), format_parameters(limits));
  switch (rejection.reason) {
    case RejectReason::connection_race:
      return make_refused_failure(
          "the peer reports a connection race, but its own connection request does not arrive",
          true);
    case RejectReason::stale:
      return make_refused_failure(
          "the peer rejects the local incarnation as stale; another program may be using the local "
          "NID",
          true);
    case RejectReason::early:
      return make_refused_failure("the peer's NI is still starting", true);
    case RejectReason::no_resources:
      return make_refused_failure(
          "the peer lacks memory or device resources for a connection; see the peer's log");
    case RejectReason::fatal:
      return classify_fatal_rejection(rejection, is_privileged_port);
    case RejectReason::queue_depth:
      if (limits.queue_depth < min_queue_depth || limits.queue_depth >= offer.queue_depth) break;
      offer.queue_depth = limits.queue_depth;
      return make_refused_failure(std::move(mismatch), true);
    case RejectReason::fragments:
      // A kernel without map_on_demand accepts only its own fragment count, even if that is larger.
      if (limits.max_fragment_count == 0 || limits.max_fragment_count > max_rdma_fragments) break;
      return make_refused_failure(
          std::move(mismatch), std::exchange(offer.max_fragment_count, limits.max_fragment_count) !=
                                   limits.max_fragment_count);
    default:
      return make_refused_failure(
          std::format("the peer rejected the connection request with reason {}",
                      std::to_underlying(rejection.reason)));
  }
  return make_refused_failure(std::move(mismatch));
}

}  // namespace ulnet::o2ib
