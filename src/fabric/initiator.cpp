#include "fabric/initiator.hpp"

#include <format>
#include <limits>
#include <utility>

#include "fabric/errors.hpp"
#include "fabric/worker_context.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet::fabric {
namespace {

using portals::TransferBuffer;
using wire::MessageType;

/// Kernel LNet stores offsets in a signed 32-bit integer.
constexpr std::size_t max_offset = std::numeric_limits<std::int32_t>::max() - max_payload_bytes;

bool is_valid(const Remote& remote, const ConstBuffers& buffers) {
  return buffers.size() <= max_payload_bytes && buffers.piece_count() <= max_pieces &&
         remote.portal < portal_count && remote.offset <= max_offset && !remote.peer.nid.is_any() &&
         remote.peer.pid != any_pid;
}

std::string describe_invalid_request(const Remote& remote, const ConstBuffers& buffers) {
  if (buffers.size() > max_payload_bytes) {
    return std::format("message size {} bytes exceeds the limit of 1 MiB; split the message",
                       buffers.size());
  }
  if (buffers.piece_count() > max_pieces) {
    return std::format("piece count {} exceeds the limit of {} pieces", buffers.piece_count(),
                       max_pieces);
  }
  if (remote.portal >= portal_count) {
    return std::format("portal {} is out of range; the maximum is {}", remote.portal,
                       portal_count - 1);
  }
  if (remote.offset > max_offset) {
    return std::format("offset {} exceeds the limit of {}", remote.offset, max_offset);
  }
  return "the NID and PID of the peer must not be wildcards";
}

}  // namespace

Initiator::Initiator(WorkerContext& context, std::uint64_t seed)
    : context_(context),
      operations_(context.index, max_unanswered / context.fabric.get_config().workers, seed) {}

/// Sets the header fields common to PUT and GET and selects a path. On error, fails `operation` and
/// returns false.
bool Initiator::prepare_request(Operation& operation, const Remote& remote,
                                const ConstBuffers& buffers, const std::stop_token* stop) {
  TxMessage& request = operation.request;
  request.header.destination.pid = remote.peer.pid;
  request.header.portal = remote.portal;
  request.header.match_bits = remote.match_bits;
  request.header.offset = remote.offset;
  request.query.destination = remote.peer.nid;
  request.query.source = remote.source;
  // A ping addresses one specific NID.
  const bool is_ping = remote.portal == wire::ping_portal;
  request.query.exact = remote.pinned || is_ping;
  request.query.discover = !is_ping;
  request.urgent = remote.urgent || is_ping;
  operation.allow_duplicates = remote.allow_duplicates;

  if (context_.is_stopped()) {
    operation.fail(make_stopped_error());
  } else if (!is_valid(remote, buffers)) {
    operation.fail(
        {.code = Errc::invalid_argument, .message = describe_invalid_request(remote, buffers)});
  } else if (stop != nullptr && stop->stop_requested()) {
    operation.fail(make_cancelled_error());
  } else if (operations_.pool.get_live_count() > max_operations) {
    operation.fail(
        {.code = Errc::busy,
         .message = std::format("this worker has reached its limit of {} operations in flight",
                                max_operations)});
  } else if (request.select_path()) {
    return true;
  } else {
    operation.fail(context_.selector.make_no_route_error(request.query));
  }
  return false;
}

void Initiator::put(const Remote& remote, const ConstBuffers& data, const PutOptions& options,
                    Completion<Transferred> on_complete) {
  Operation& operation = operations_.pool.make(context_, operations_, std::move(on_complete));
  OutgoingMessage& request = operation.request;
  request.header.type = MessageType::put;
  request.header.payload_bytes = static_cast<std::uint32_t>(data.size());
  request.header.header_data = options.header_data;
  if (!prepare_request(operation, remote, data, options.stop)) return;
  request.payload.open(TransferBuffer::Role::source, data, 0, data.size());

  operation.submit(options.ack);
  // Last, because a small message has usually been sent by now and needs no timer.
  operation.arm_timeout(options.timeout.value_or(context_.tunables.timeout), options.stop);
}

void Initiator::get(const Remote& remote, const MutableBuffers& destination, const Limits& limits,
                    Completion<Transferred> on_complete) {
  Operation& operation = operations_.pool.make(context_, operations_, std::move(on_complete));
  OutgoingMessage& request = operation.request;
  request.header.type = MessageType::get;
  request.header.length = static_cast<std::uint32_t>(destination.size());
  if (!prepare_request(operation, remote, destination, limits.stop)) return;
  request.whole_reply = remote.whole_reply && !operation.request.is_routed();
  operation.response.payload.open(TransferBuffer::Role::sink, destination, 0, destination.size());

  operation.submit(true);
  operation.arm_timeout(limits.timeout.value_or(context_.tunables.timeout), limits.stop);
}

void Initiator::sleep(Duration delay, const std::stop_token* stop, Completion<void> on_complete) {
  Sleep& new_sleep = sleeps_.pool.make(context_.loop, sleeps_, std::move(on_complete));
  if (context_.is_stopped()) {
    new_sleep.finish(fail(make_stopped_error()));
  } else {
    new_sleep.start(delay, stop);
  }
}

ReceiveAction Initiator::handle_response(Path& path, const wire::Header& header) {
  const std::size_t worker = portals::get_partition_index(header.handle);
  if (worker >= context_.fabric.get_worker_count()) return path.local_ni.drop_message(header);

  const auto matches_request = [&](const Operation& operation) {
    const wire::Header& request_header = operation.request.header;
    // A routed response may use another route, and have a source NID that is not in the peer table.
    const bool is_expected_peer = operation.request.is_routed()
                                      ? header.source.nid != path.peer
                                      : path.peer == operation.request.get_path_key().next_hop;
    return (request_header.type == MessageType::put) == (header.type == MessageType::ack) &&
           (is_expected_peer ||
            context_.peers.is_or_was_same_node(header.source.nid, request_header.destination.nid,
                                               context_.loop.now()));
  };
  Operation* const operation =
      context_.fabric.get_context(worker).initiator.operations_.handles.claim(header.handle,
                                                                              matches_request);
  return operation != nullptr ? operation->accept_response(path, header)
                              : path.local_ni.drop_message(header);
}

void Initiator::fail_unanswered(const PathKey& path_key, const Error& error,
                                std::optional<Net> net) {
  if (!context_.loop.is_current()) {
    // Ordered after the completions from the old connections and before any later ones.
    context_.loop.post([=, this] { fail_unanswered(path_key, error, net); });
    return;
  }
  // Collected now, so that requests sent on a new connection before the job runs are not included.
  auto unanswered = operations_.windows.take_unanswered(path_key, net);
  if (unanswered.empty()) return;
  context_.loop.post([error, unanswered = std::move(unanswered)]() mutable {
    while (Operation* operation = base::pop(unanswered)) operation->retry_or_fail(error);
  });
}

void Initiator::stop() {
  while (!operations_.unfinished.empty()) operations_.unfinished.front().fail(make_stopped_error());
  while (!sleeps_.unfinished.empty()) sleeps_.unfinished.front().finish(fail(make_stopped_error()));
}

bool Initiator::is_idle() const {
  return operations_.pool.get_live_count() == 0 && operations_.windows.empty() &&
         sleeps_.pool.get_live_count() == 0;
}

}  // namespace ulnet::fabric
