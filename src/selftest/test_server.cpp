#include "selftest/test_server.hpp"

#include <utility>

namespace ulnet::selftest {

TestServer::TestServer(Resources& resources, Worker& worker)
    : resources_(resources),
      worker_(worker),
      worker_state_(resources.get_worker_state(worker)),
      receiver_(worker, test_portal, worker_state_,
                [this](const ReceivedRequest& incoming) { return dispatch_request(incoming); }) {}

void TestServer::abort() {
  for (ServerRpc* rpc : std::exchange(queued_writes_, {})) release_rpc(*rpc, false);
  std::exchange(abort_source_, {}).request_stop();
  abort_token_ = abort_source_.get_token();
}

void TestServer::close() {
  receiver_.close();
  abort();
}

bool TestServer::dispatch_request(const ReceivedRequest& incoming) {
  if (const auto ping = incoming.decode_as<Ping>()) {
    if (ping->body.magic != ping_magic) return false;
    if (ServerRpc* rpc = accept_request(incoming, *ping)) {
      send_reply<Ping>(*rpc, {.sequence = ping->body.sequence});
    }
    return true;
  }
  const auto brw = incoming.decode_as<Brw>();
  if (!brw) return false;
  if (ServerRpc* rpc = accept_request(incoming, *brw)) start_bulk(*rpc, brw->body);
  return true;
}

/// Returns null if the request was dropped, or rejected with an error reply.
template <class Request>
TestServer::ServerRpc* TestServer::accept_request(const ReceivedRequest& incoming,
                                                  const Received<Request>& request) {
  if (rpc_cache_.get_in_use_count() == max_rpcs) {
    worker_state_.dropped.add();
    return nullptr;
  }
  ServerRpc& rpc = rpc_cache_.acquire();
  rpc.reply_address = incoming.reply_address;
  rpc.reply_id = request.body.reply_id;
  rpc.features = request.header.features;
  rpc.order = request.order;
  if (request.header.version == protocol_version && (rpc.features & ~known_features) == 0) {
    return &rpc;
  }
  rpc.features = known_features;
  send_reply<Request>(rpc, {.status = Status::protocol});
  return nullptr;
}

void TestServer::start_bulk(ServerRpc& rpc, const Brw& request) {
  const auto transfer = parse_transfer(request.direction, request.length, request.check);
  if (!transfer || (rpc.features == 0 && request.length % get_page_size() != 0)) {
    return send_reply<Brw>(rpc, {Status::invalid});
  }
  rpc.transfer = *transfer;
  rpc.bulk_id = request.bulk_id;
  if (transfer->kind == Kind::read) {
    worker_.put(
        rpc.reply_address.make_remote(rpc.bulk_id), get_pattern(request.length),
        {.timeout = resources_.options.rpc_timeout, .stop = &abort_token_},
        [this, &rpc](const Result<Transferred>& result) { on_bulk_completed(rpc, result); });
  } else if (transfer->check == Check::none) {
    start_bulk_get(rpc, worker_state_.sink.bytes());
  } else {
    queued_writes_.push_back(&rpc);
    start_queued_writes();
  }
}

void TestServer::start_bulk_get(ServerRpc& rpc, std::span<std::byte> destination) {
  destination = destination.first(rpc.transfer.size_bytes);
  poison_buffer(destination, rpc.transfer.check);
  Remote remote = rpc.reply_address.make_remote(rpc.bulk_id);
  remote.whole_reply = true;
  worker_.get(remote, destination,
              {.timeout = resources_.options.rpc_timeout, .stop = &abort_token_},
              [this, &rpc](const Result<Transferred>& result) { on_bulk_completed(rpc, result); });
}

/// When the memory budget is exhausted, a write waits for an earlier one to complete. If none is in
/// progress it starts anyway, because the budget may never be released.
void TestServer::start_queued_writes() {
  for (; !queued_writes_.empty(); queued_writes_.pop_front()) {
    ServerRpc& rpc = *queued_writes_.front();
    const std::size_t bytes = get_buffer_size(rpc.transfer.size_bytes);
    rpc.reservation = resources_.budget.reserve(bytes);
    if (!rpc.reservation && bulk_buffer_count_ > 0) return;
    ++bulk_buffer_count_;
    rpc.bulk_buffer = PooledBuffer(bytes);
    start_bulk_get(rpc, rpc.bulk_buffer.bytes());
  }
}

void TestServer::on_bulk_completed(ServerRpc& rpc, const Result<Transferred>& result) {
  const std::size_t size = rpc.transfer.size_bytes;
  bool is_intact = result && result->size_bytes == size;
  if (rpc.bulk_buffer.size() != 0) {
    is_intact = is_intact &&
                !find_mismatch(rpc.bulk_buffer.bytes().first(size), rpc.transfer.check, rpc.order);
    rpc.bulk_buffer = {};
    rpc.reservation.reset();
    --bulk_buffer_count_;
    start_queued_writes();
  }
  if (!result) return release_rpc(rpc, false);
  (rpc.transfer.kind == Kind::read ? worker_state_.bulk_put : worker_state_.bulk_get)
      .add(result->size_bytes);
  send_reply<Brw>(rpc, {is_intact ? Status::ok : Status::corrupt});
}

template <class Request>
void TestServer::send_reply(ServerRpc& rpc, const Request::Reply& body) {
  encode(rpc.reply, Request::type + 1, rpc.features, body);
  worker_.put(
      rpc.reply_address.make_remote(rpc.reply_id), rpc.reply,
      {.timeout = resources_.options.rpc_timeout, .stop = &abort_token_},
      [this, &rpc](const Result<Transferred>& sent) { release_rpc(rpc, sent.has_value()); });
}

void TestServer::release_rpc(ServerRpc& rpc, bool is_reply_sent) {
  if (!is_reply_sent) worker_state_.dropped.add();
  rpc_cache_.release(rpc);
}

}  // namespace ulnet::selftest
