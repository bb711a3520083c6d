#include "simulation/model_target.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "lustre/wire/connect.hpp"
#include "support/results.hpp"

namespace ulnet::simulation::recovery {

using rpc::Body;

ModelTarget::ModelTarget(Host& host) : worker_(host.get_node()->worker()) {
  run_on_worker(worker_, [this] {
    buffers_.emplace(
        worker_,
        base::RequestBufferPool::Options{.portal = lustre::mdt::protocol.request_portal,
                                         .buffer_count = 3,
                                         .buffer_bytes = 65536,
                                         .max_request_bytes = 1024},
        std::bind_front(&ModelTarget::on_request, this));
    test::require_value(buffers_->open());
  });
}

void ModelTarget::restart() {
  const bool has_client = has_export() || is_recovering();
  evict();
  transactions.erase(transactions.upper_bound(last_committed_), transactions.end());
  last_transno_ = last_committed_;
  last_replayed_ = 0;
  step_ = has_client ? Step::requests : Step::done;
}

void ModelTarget::evict() {
  handle_ = last_xid_ = 0;
  step_ = Step::done;
  held_requests.clear();
  open_handles.clear();
  locks.clear();
}

void ModelTarget::release_requests() {
  holds_requests = false;
  run_on_worker(worker_, [this] {
    for (const Request& request : std::exchange(held_requests, {})) execute(request);
  });
}

template <class T>
void ModelTarget::send_reply(const Request& request, Body body, const T& contents) {
  if (drop_reply_to_flags == request.body.flags) {
    drop_reply_to_flags.reset();
    return;
  }
  body.type = rpc::MessageType::reply;
  body.opcode = request.body.opcode;
  body.last_committed = last_committed_;
  rpc::send_message(worker_, request.reply_address, body, rpc::Contents(contents));
}

void ModelTarget::on_request(const Event& event, rpc::Bytes bytes) {
  rpc::Message message;
  if (event.error != nullptr) return;
  ASSERT_EQ(message.parse(bytes), nullptr);
  Request request{
      .reply_address = {.peer = event.source,
                        .portal = lustre::mdt::protocol.reply_portal,
                        .match_bits = event.match_bits,
                        .offset = message.header.has_adaptive_timeouts()
                                      ? std::uint32_t{rpc::empty_message_bytes}
                                      : 0},
      .body = message.body,
      .operation = rpc::detail::decode<Operation>(message.contents).value_or(Operation{})};
  const Body& body = request.body;
  if (body.connection_count < connection_count_) return;
  if (body.opcode == lustre::mdt::protocol.connect_opcode) {
    handle_connect(request,
                   test::require_value(rpc::detail::decode<rpc::ConnectRequest>(message.contents)));
    return;
  }
  if (body.handle != handle_) {
    send_reply(request, {.status = -ENOTCONN}, rpc::Nothing{});
    return;
  }
  // The network may delay a request until its call has ended.
  last_xid_ = std::max(last_xid_, body.last_xid);
  if (event.match_bits <= last_xid_) return;
  log.push_back(body);
  last_job_id = message.get_job_id();
  check_request(request);
  if (body.opcode == lustre::mdt::protocol.disconnect_opcode) {
    evict();
    send_reply(request, {}, rpc::Nothing{});
  } else if (holds_requests && body.opcode != rpc::ping.opcode) {
    held_requests.push_back(request);
  } else {
    execute(request);
  }
}

void ModelTarget::handle_connect(const Request& request, const rpc::ConnectRequest& connect) {
  last_connect = connect;
  const bool is_reader = (connect.features.flags & lustre::feature::read_only) != 0;
  if (const int error_number = is_reader ? reader_error : writer_error; error_number != 0) {
    send_reply(request, {.status = -error_number}, rpc::Nothing{});
    return;
  }
  EXPECT_EQ((request.body.op_flags & Body::has_transno) != 0, connect.features.transno != 0);
  const std::uint32_t op_flags =
      (has_export() ? Body::reconnect : 0) | (is_recovering() ? Body::recovering : 0);
  if (!has_export()) handle_ = next_handle_++;
  connection_count_ = request.body.connection_count;
  log.clear();
  rpc::Features features = connect.features;
  features.max_modifying_rpcs = max_modifying_rpcs;
  send_reply(request, {.handle = handle_, .op_flags = op_flags}, features);
}

void ModelTarget::check_request(const Request& request) {
  const Body& body = request.body;
  if (body.opcode == lustre::mdt::protocol.disconnect_opcode) return;
  EXPECT_EQ((body.flags & Body::replay) != 0, body.transno != 0);
  if ((body.flags & Body::lock_replay_done) != 0) {
    step_ = Step::done;
  } else if ((body.flags & Body::request_replay_done) != 0) {
    EXPECT_NE(step_, Step::done) << "a lock replay follows the final ping";
    step_ = Step::locks;
  } else if (body.transno != 0) {
    EXPECT_EQ(step_, Step::requests) << "a request replay follows a lock replay";
    EXPECT_GE(body.transno, last_replayed_ + ((body.flags & Body::resent) != 0 ? 0 : 1));
    EXPECT_EQ(body.pre_versions[3], request.operation.id);
    last_replayed_ = body.transno;
  } else {
    EXPECT_EQ(step_, Step::done) << "opcode " << body.opcode << " was sent during recovery";
  }
}

void ModelTarget::execute(const Request& request) {
  const std::uint32_t opcode = request.body.opcode;
  const std::uint64_t id = request.operation.id;
  if (opcode == modify.opcode || opcode == open.opcode || opcode == close.opcode) {
    execute_transaction(request);
    return;
  }
  EXPECT_EQ(request.body.tag, 0);
  if (opcode == read.opcode) {
    static constexpr std::array data{std::byte{1}};
    worker_.put({.peer = request.reply_address.peer,
                 .portal = lustre::mdt::protocol.bulk_portal,
                 .match_bits = request.body.bulk_match_bits},
                data, {}, {});
  }
  if (opcode == enqueue.opcode) locks.insert(id);
  send_reply(request, {.status = opcode == query.opcode ? static_cast<std::int32_t>(id) : 0}, id);
}

void ModelTarget::execute_transaction(const Request& request) {
  const Body& body = request.body;
  const auto [id, handle] = request.operation;
  const rpc::Xid xid = request.reply_address.match_bits;
  EXPECT_THAT(body.tag, testing::AllOf(testing::Ge(1), testing::Le(max_modifying_rpcs + 1)));

  auto transaction =
      std::ranges::find(transactions, xid, [](auto& entry) { return entry.second.xid; });
  const bool is_new = transaction == transactions.end();
  if (is_new) {
    const rpc::Transno transno = body.transno != 0 ? body.transno : last_transno_ + 1;
    EXPECT_GT(transno, last_transno_);
    last_transno_ = transno;
    transaction =
        transactions.insert({transno, {.xid = xid, .opcode = body.opcode, .id = id}}).first;
  } else {
    EXPECT_NE(body.flags & (Body::resent | Body::replay), 0U);
    // Only an open is replayed after its commit.
    EXPECT_TRUE(body.transno == 0 || body.transno > last_committed_ || body.opcode == open.opcode ||
                (body.flags & Body::resent) != 0);
  }

  std::uint64_t result = id;
  if (body.opcode == open.opcode) {
    EXPECT_EQ(handle != 0, body.transno != 0) << "the replay of an open must be rewritten";
    result = open_handles.try_emplace(id, next_handle_++).first->second;
  } else if (const auto entry = open_handles.find(id);
             body.opcode == close.opcode && entry != open_handles.end()) {
    EXPECT_EQ(entry->second, handle) << "a close must have the handle of the last replay";
    open_handles.erase(entry);
  }
  send_reply(request, {.transno = transaction->first, .pre_versions = {0, 0, 0, id}}, result);
}

}  // namespace ulnet::simulation::recovery
