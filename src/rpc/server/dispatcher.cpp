#include "rpc/server/dispatcher.hpp"

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <format>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

#include "base/text.hpp"
#include "rpc/wire/connect.hpp"
#include "rpc/wire/hints.hpp"

namespace ulnet::rpc {
namespace {

/// A buffer is reposted as soon as its last request has arrived, because a handler either finishes
/// within the event or gets a copy. While no buffer is posted, requests wait on the lazy portal.
constexpr std::size_t buffers_per_portal = 3;
/// Added to `max_request_bytes`. Small, so that the buffers stay in the CPU cache.
constexpr std::size_t extra_buffer_bytes = std::size_t{64} << 10U;
/// The requests of a peer that keeps sending without reading any reply are dropped above this.
/// Back-pressure cannot bound that memory, because it is signalled by replies too.
constexpr std::size_t max_unsent_bytes = std::size_t{128} << 20U;
constexpr std::size_t max_forwarded_bytes = std::size_t{128} << 20U;

/// Returns true if an earlier request with the same XID will also reply to this one.
bool merge_with_original(Export& client, const Origin& origin, const Message& message) {
  const auto original = client.reply_cache.find(origin.xid);
  if (original == client.reply_cache.end()) return false;
  if (original->merge_resent_request(origin, message)) return true;
  original->abandon();
  return false;
}

/// Handles hint::call_released, which may overtake a copy of the request.
void release_call(Export& client, Xid xid) {
  if (xid <= client.last_xid) return;
  client.finished_xids.insert(xid);
  const auto request = client.reply_cache.find(xid);
  if (request != client.reply_cache.end()) request->abandon();
}

/// Frees the requests that `last_xid` acknowledges.
void advance_last_xid(Export& client, Xid last_xid) {
  client.last_xid = std::max(client.last_xid, last_xid);
  auto& cache = client.reply_cache;
  while (!cache.empty() && cache.begin()->get_xid() <= client.last_xid) {
    cache.erase_and_dispose(cache.begin(), std::mem_fn(&ServerRequest::abandon));
  }
  if (!client.finished_xids.empty()) client.finished_xids.erase_through(client.last_xid);
}

bool is_finished(const Export& client, Xid xid, const Body& body, const Method<>& method) {
  const XidSet& xids = client.finished_xids;
  return (!xids.empty() && xids.contains(xid)) ||
         ((body.flags & Body::resent) != 0 && !method.repeatable && xids.may_have_forgotten(xid));
}

}  // namespace

Dispatcher::Dispatcher(Server& shared_server, Worker& owner)
    : server(shared_server),
      worker(owner),
      exports_(worker, server.options.evict_after, server.export_count, server.host) {}

void Dispatcher::open() {
  assert(worker.is_current());
  for (const Protocol& protocol : server.protocols) {
    const auto on_event = [this, &protocol](const Event& event, Bytes bytes) {
      if (event.error != nullptr) return;
      on_request_received({.peer = {event.source, event.initiator.pid},
                           .local_nid = event.destination,
                           .xid = event.match_bits,
                           .hint = event.header_data,
                           .protocol = &protocol},
                          bytes);
    };
    const base::RequestBufferPool::Options options{
        .portal = protocol.request_portal,
        .buffer_count = buffers_per_portal,
        .buffer_bytes = protocol.max_request_bytes + extra_buffer_bytes,
        .max_request_bytes = protocol.max_request_bytes,
        .truncate = true};
    // Fails only if the node is stopping.
    std::ignore = buffer_pools_.emplace_back(worker, options, on_event).open();
  }
}

void Dispatcher::close(std::shared_ptr<void> shutdown_token, Callback<void()> on_closed) {
  assert(worker.is_current());
  stop_source.request_stop();
  buffer_pools_.clear();
  exports_.clear();
  scheduler.hold_while_pool_is_busy(std::move(shutdown_token));
  on_closed_ = std::move(on_closed);
  if (requests_.get_in_use_count() == 0) worker.post(std::move(on_closed_));
}

void Dispatcher::evict(Export& client) {
  for (ServerRequest& request : client.reply_cache) {
    if (request.is_running()) request.send_not_connected();
  }
  exports_.remove(client, RemovalCause::local);
}

/// As in Lustre, a malformed request is dropped without a reply.
void Dispatcher::on_request_received(const Origin& origin, Bytes bytes) {
  assert(worker.is_current());
  Message& message = received_message_;
  if (message.parse(bytes) != nullptr || message.body.type != MessageType::request) return;
  const Body& body = message.body;
  if (message.header.has_adaptive_timeouts() && body.timeout_seconds == 0) return;

  Export* const client = exports_.find_by_handle(body.handle);
  if ((client != nullptr ? client->unsent_bytes : unsent_bytes) > max_unsent_bytes) return;
  const std::size_t owner_index = ExportTable::get_owner_index(body.handle);
  if (client == nullptr && body.handle != 0 && owner_index < server.dispatchers.size() &&
      server.dispatchers[owner_index].get() != this) {
    forward_request(*server.dispatchers[owner_index], origin, message, bytes);
  } else if (origin.hint == hint::call_released) {
    if (client != nullptr) release_call(*client, origin.xid);
  } else if (body.opcode == origin.protocol->connect_opcode) {
    handle_connect(origin, message);
  } else if (client == nullptr) {
    refuse_request(origin, message, ENOTCONN);
  } else {
    handle_request(*client, origin, message, bytes);
  }
}

void Dispatcher::forward_request(Dispatcher& owner, const Origin& origin, const Message& message,
                                 Bytes bytes) {
  if (server.forwarded_bytes > max_forwarded_bytes) {
    refuse_request(origin, message, EINPROGRESS);
    return;
  }
  server.forwarded_bytes += bytes.size();
  owner.worker.post([shared_server = server.shared_from_this(), &owner, origin,
                     copy = std::vector(bytes.begin(), bytes.end())] {
    shared_server->forwarded_bytes -= copy.size();
    if (!owner.stop_token.stop_requested()) owner.on_request_received(origin, copy);
  });
}

ServerRequest& Dispatcher::create_request(const Origin& origin, const Message& message,
                                          Export* client) {
  ServerRequest& request = requests_.acquire(*this);
  request.begin(origin, message, client);
  return request;
}

void Dispatcher::refuse_request(const Origin& origin, const Message& message, int error_number) {
  ServerRequest& request = create_request(origin, message);
  const auto handler_entry = server.handlers.find(message.body.opcode);
  if (handler_entry != server.handlers.end()) request.use_portals_of(handler_entry->second.method);
  request.send_error_reply(error_number);
}

void Dispatcher::handle_connect(const Origin& origin, const Message& message) {
  ServerRequest& request = create_request(origin, message);
  const auto connect = detail::decode<ConnectRequest>(message.contents);
  if (!connect) {
    request.send_error_reply(EPROTO, connect.error().message);
    return;
  }
  Caller caller{.nid = origin.peer.nid,
                .target = base::to_printable(text_of(connect->target)),
                .uuid = base::to_printable(text_of(connect->uuid)),
                .pid = origin.peer.pid};
  Export* client = exports_.find_by_name(caller);
  if (client != nullptr && (client->cookie != connect->cookie ||
                            client->connection_count >= message.body.connection_count)) {
    request.send_error_reply(
        EALREADY, std::format("a client with UUID {} is already connected", caller.uuid));
    return;
  }
  if (client == nullptr && exports_.size() >= server.options.max_clients) {
    request.send_error_reply(EUSERS, std::format("the service has reached max_clients ({})",
                                                 server.options.max_clients));
    return;
  }

  const bool is_reconnection = client != nullptr;
  if (!is_reconnection) client = &exports_.add(std::move(caller), connect->cookie);
  Features features = connect->features;
  const Result<std::uint32_t> op_flags = admit_client(*client, origin, features);
  if (!op_flags) {
    if (!is_reconnection) exports_.remove(*client, RemovalCause::local);
    const Error& error = op_flags.error();
    request.send_error_reply(error.remote_errno > 0 ? error.remote_errno : EACCES, error.message);
    return;
  }
  features.flags |= connect->features.flags & rpc_layer_features;
  features.flags2 &= ~feature_reply_match_bits;

  client->connection_count = message.body.connection_count;
  client->last_request_time = worker.now();
  client->last_origin = origin;
  request.send_builtin_reply(Contents(features), client->handle,
                             *op_flags | (is_reconnection ? Body::reconnect : 0));
}

Result<std::uint32_t> Dispatcher::admit_client(Export& client, const Origin& origin,
                                               Features& features) const try {
  if (server.host != nullptr) return server.host->connect(client, origin, features);
  if (!server.options.admit) return 0;
  return server.options.admit(client.caller, features).transform([] { return std::uint32_t{0}; });
} catch (...) {
  return refuse(EIO, describe_current_exception("ServiceOptions::admit"));
}

void Dispatcher::handle_request(Export& client, const Origin& origin, const Message& message,
                                Bytes bytes) {
  const Body& body = message.body;
  // A stale request: the client has since resent or abandoned it.
  if (body.connection_count < client.connection_count || origin.xid <= client.last_xid) return;
  client.last_request_time = worker.now();
  client.last_origin = origin;
  advance_last_xid(client, body.last_xid);
  if (client.may_have_exited) {
    client.may_have_exited = false;
    scheduler.resume(client);
  }

  const auto handler_entry = server.handlers.find(body.opcode);
  if (handler_entry == server.handlers.end()) {
    handle_builtin_request(client, origin, message);
    return;
  }
  const detail::Handler& handler = handler_entry->second;
  const Method<>& method = handler.method;
  auto& cache = client.reply_cache;
  const bool is_latest = cache.empty() || cache.rbegin()->get_xid() < origin.xid;
  if (!is_latest && merge_with_original(client, origin, message)) return;

  ServerRequest& request = create_request(origin, message, &client);
  request.use_portals_of(method);
  const bool is_asynchronous = handler.mode != detail::ExecutionMode::synchronous ||
                               method.bulk != Bulk::none || scheduler.must_wait(client, method);
  if (message.is_truncated) {
    request.send_error_reply(EMSGSIZE,
                             std::format("the request is truncated, or exceeds the service's "
                                         "max_request_bytes of {} bytes",
                                         origin.protocol->max_request_bytes));
  } else if (body.version != encode_version(method.version)) {
    request.send_error_reply(
        EINVAL, std::format("the service implements version {} of opcode {}, not version {}",
                            method.version, method.opcode, body.version >> 16U));
  } else if (method.bulk != Bulk::none && body.bulk_match_bits == 0 && server.host == nullptr) {
    request.send_error_reply(
        EPROTO, std::format("opcode {} transfers bulk data, but the request has no bulk match bits",
                            method.opcode));
  } else if (is_finished(client, origin.xid, body, method)) {
    request.send_error_reply(EALREADY, "the call may have run, but its reply is no longer cached");
  } else if (is_asynchronous && !scheduler.has_slot_for(client, method)) {
    request.send_error_reply(EINPROGRESS);
  } else {
    request.set_handler(handler);
    if (is_asynchronous || !method.repeatable) cache.insert(cache.end(), request);
    if (is_asynchronous) {
      request.retain_request(bytes);
      scheduler.submit(request);
    } else {
      request.run();
    }
  }
}

void Dispatcher::handle_builtin_request(Export& client, const Origin& origin,
                                        const Message& message) {
  ServerRequest& request = create_request(origin, message, &client);
  const std::uint32_t opcode = message.body.opcode;
  const bool is_disconnect = opcode == origin.protocol->disconnect_opcode;
  if (opcode != ping.opcode && !is_disconnect) {
    request.send_error_reply(EOPNOTSUPP,
                             std::format("the service has no method with opcode {}", opcode));
    return;
  }
  if (is_disconnect) exports_.remove(client, RemovalCause::disconnect);
  request.send_builtin_reply(Contents(Nothing{}));
}

void Dispatcher::recycle(ServerRequest& request) {
  requests_.release(request);
  if (on_closed_ && requests_.get_in_use_count() == 0) worker.post(std::move(on_closed_));
}

}  // namespace ulnet::rpc
