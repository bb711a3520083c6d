#include "memfs/requests.hpp"

#include <array>
#include <utility>

#include "lustre/wire/ost.hpp"

namespace ulnet::memfs {
namespace {

using rpc::Body;

/// A set of TargetKind.
using Kinds = unsigned;
constexpr Kinds to_kinds(TargetKind kind) { return 1U << std::to_underlying(kind); }
constexpr Kinds on_mgs = to_kinds(TargetKind::mgs);
constexpr Kinds on_mdt = to_kinds(TargetKind::mdt);
constexpr Kinds on_ost = to_kinds(TargetKind::ost);
constexpr Kinds on_storage = on_mdt | on_ost;
constexpr Kinds on_any = on_mgs | on_storage;

struct Route {
  template <class RequestContents, class ReplyContents>
  constexpr Route(const rpc::Method<RequestContents, ReplyContents>& known, Kinds target_kinds,
                  RequestHandler* function)
      // The portals are those on which the request arrives.
      : method{.opcode = known.opcode,
               .bulk = known.bulk,
               .repeatable = known.repeatable,
               .version = known.version,
               .urgent = known.urgent},
        kinds(target_kinds),
        handler(function) {}

  rpc::Method<> method;
  Kinds kinds;
  RequestHandler* handler;
};

/// For the methods that only a kernel client calls.
constexpr rpc::Method<> make_method(std::uint32_t opcode, std::uint16_t version) {
  return {.opcode = opcode, .repeatable = true, .version = version};
}

Task<Result<void>> handle_ping(Request& request) {
  if ((request.call.get_body().flags & Body::lock_replay_done) != 0) {
    co_await request.target.finish_replay(request.client);
  }
  co_return request.reply(rpc::Nothing{});
}

Task<Result<void>> refuse_modification(Request& /*request*/) {
  co_return fs::fail_with_errno(EROFS);
}

constexpr std::uint16_t mdt_version = lustre::method_version::mdt;
constexpr std::uint16_t ost_version = lustre::method_version::ost;

constexpr auto routes = std::to_array<Route>({
    {rpc::ping, on_any, handle_ping},
    {lustre::ldlm::enqueue, on_any, handle_enqueue},
    {lustre::ldlm::cancel, on_any, handle_cancel},
    {lustre::mgs::open_log, on_mgs, handle_open_log},
    {lustre::mgs::read_log_header, on_mgs, handle_read_log_header},
    {lustre::mgs::read_log_block, on_mgs, handle_read_log_block},
    {lustre::mgs::read_nid_table, on_mgs, handle_read_nid_table},
    {lustre::mdt::statfs, on_mdt, handle_statfs},
    {lustre::mdt::get_root, on_mdt, handle_get_root},
    {lustre::mdt::getattr, on_mdt, handle_getattr},
    {lustre::mdt::get_xattr, on_mdt, handle_get_xattr},
    {lustre::mdt::read_pages, on_mdt, handle_read_pages},
    {lustre::mdt::close, on_mdt, handle_close},
    {lustre::mdt::restore, on_mdt, handle_restore},
    {lustre::mdt::allocate_sequence, on_mdt, handle_allocate_sequence},
    {lustre::mdt::look_up_sequence, on_mdt, handle_look_up_sequence},
    {lustre::mdt::look_up_name, on_mdt, handle_getattr_by_name},
    {make_method(36, mdt_version), on_mdt, handle_modification},  // MDS_REINT
    {make_method(44, mdt_version), on_mdt, handle_sync_inode},    // MDS_SYNC
    {lustre::ost::statfs, on_ost, handle_statfs},
    {lustre::ost::getattr, on_ost, handle_object_getattr},
    {lustre::ost::read, on_storage, handle_read},
    {lustre::ost::seek, on_storage, handle_seek},
    {make_method(2, ost_version), on_ost, refuse_modification},       // OST_SETATTR
    {make_method(4, ost_version), on_storage, refuse_modification},   // OST_WRITE
    {make_method(10, ost_version), on_storage, refuse_modification},  // OST_PUNCH
    {make_method(16, ost_version), on_storage, handle_sync_object},   // OST_SYNC
    {make_method(22, ost_version), on_storage, refuse_modification},  // OST_FALLOCATE
});

/// Checks that the request suits the step of recovery, and records the step that it starts.
Result<void> admit_in_recovery(const Request& request) {
  const Body& body = request.call.get_body();
  Client& client = request.client;
  if (body.transno == 0 && (body.flags & (Body::replay | Body::replay_done)) == 0) {
    const bool is_always_served = body.opcode == rpc::ping.opcode ||
                                  body.opcode == lustre::ldlm::cancel.opcode ||
                                  body.opcode == lustre::mdt::look_up_sequence.opcode;
    if (request.target.is_recovering() && !is_always_served) return fs::fail_with_errno(EAGAIN);
    return {};
  }
  if (!request.target.is_recovering()) {
    request.target.evict(client, "it sent a replay outside recovery");
    return request.trap("a replay outside recovery");
  }
  RecoveryStep step = RecoveryStep::requests;
  if ((body.flags & Body::request_replay_done) != 0) step = RecoveryStep::locks;
  if ((body.flags & Body::lock_replay_done) != 0) step = RecoveryStep::done;
  if (step < client.recovery_step) return request.trap("a replay of an earlier step of recovery");
  client.recovery_step = step;
  return {};
}

Task<Result<void>> run_route(const Route& route, Request& request) {
  if (request.client.is_removed()) co_return fs::fail_with_errno(ENOTCONN);
  if ((route.kinds & to_kinds(request.target.id.kind)) == 0) {
    co_return fs::fail_with_errno(EOPNOTSUPP);
  }
  if (auto admitted = admit_in_recovery(request); !admitted) co_return admitted;
  co_return co_await route.handler(request);
}

Task<> serve_request(ClusterState& cluster, const Route& route, rpc::ServerRequest& call) {
  using Kind = Fault::Kind;
  const boost::intrusive_ptr client(static_cast<Client*>(call.get_export().host_state));
  cluster.count_request(route.method.opcode, client->target);
  const std::optional<Fault> fault = cluster.take_fault(route.method.opcode, client->target);
  const std::optional<Kind> kind = fault.transform([](const Fault& taken) { return taken.kind; });
  const std::uint64_t fault_generation = cluster.fault_generation;
  Request request{.cluster = cluster,
                  .call = call,
                  .client = *client,
                  .target = client->target,
                  .should_corrupt_bulk = kind == Kind::corrupt_bulk};

  if (kind == Kind::hold_request) co_await cluster.faults_cleared.wait();
  int error_number = fault && kind == Kind::fail ? fault->error_number : 0;
  if (kind == Kind::drop_request) {
    call.drop_request();
  } else if (error_number == 0) {
    const Result<void> result = co_await run_route(route, request);
    if (!result) error_number = fs::get_errno(result.error());
  }
  if (error_number != 0) std::ignore = request.reply(rpc::Nothing{}, -error_number);

  if (kind == Kind::drop_reply) call.drop_reply();
  if (kind == Kind::hold_reply && cluster.fault_generation == fault_generation) {
    co_await cluster.faults_cleared.wait();
  }
  if (cluster.options.reply_delay > Duration{}) {
    co_await cluster.delayed_replies.wait(cluster.options.reply_delay);
  }
  call.return_to_worker();
}

}  // namespace

std::unexpected<Error> Request::trap(std::string_view description) const {
  cluster.record_trap(client, std::format("{} (opcode {})", description, call.get_body().opcode));
  return fs::fail_with_errno(EPROTO);
}

void Request::start_transaction() {
  const Body& body = call.get_body();
  // A close may use one more tag.
  if (client.has_feature(lustre::feature::multiple_modifying_rpcs) && !is_replay() &&
      (body.tag == 0 || body.tag > max_modifying_rpcs + 1)) {
    std::ignore = trap(std::format("a modifying request with tag {}", body.tag));
  }
  transno = is_replay() ? body.transno : ++target.last_transno;
}

Task<Result<LocalLock>> Request::acquire_lock(Result<lustre::LockScope> scope,
                                              LockMode mode) const {
  if (!scope) co_return trap(std::format("an invalid lock: {}", scope.error().message));
  LocalLock lock = co_await target.locks.acquire(*scope, mode);
  if (client.is_removed()) co_return fs::fail_with_errno(ENOTCONN);
  co_return lock;
}

Task<Result<void>> Request::push(rpc::TransferMemory memory) const {
  if (call.get_bulk_size() == 0) co_return trap("a bulk request without match bits");
  const auto result = co_await pending<Transferred>([&](Completion<Transferred> on_complete) {
    call.transfer_bulk(rpc::Bulk::to_client, memory, std::move(on_complete));
  });
  if (result) co_return {};
  if (result.error().remote_errno == EOVERFLOW) co_return trap(result.error().message);
  co_return fail(result.error());
}

void add_request_handlers(ClusterState& cluster, rpc::Server& server) {
  for (const Route& route : routes) {
    server.add_handler({.method = route.method,
                        .mode = rpc::detail::ExecutionMode::as_task,
                        .function = [&cluster, &route](const rpc::CallContext& context) {
                          rpc::ServerRequest& call = rpc::ServerRequest::from_context(context);
                          cluster.tasks.spawn(serve_request(cluster, route, call));
                        }});
  }
}

}  // namespace ulnet::memfs
