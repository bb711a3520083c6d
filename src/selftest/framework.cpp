#include "selftest/framework.hpp"

#include <algorithm>
#include <chrono>
#include <type_traits>
#include <ulnet/control.hpp>
#include <ulnet/format.hpp>
#include <utility>

namespace ulnet::selftest {
namespace {

/// An upper estimate of the memory for one test instance and its batch.
constexpr std::size_t test_bytes = 4096;
/// The RPC timeout of a kernel console.
constexpr Duration console_rpc_timeout = std::chrono::seconds(30);

std::optional<Workload> parse_workload(const Received<AddTest>& request, const Message& bytes) {
  if (request.body.test == ServiceId::ping) return Workload{.kind = Kind::ping};
  if (request.header.features == 0) {
    const auto brw = decode<BasicAddTest<BrwInPages>>(bytes, AddTest::type).value().body.brw;
    return parse_transfer(brw.direction, brw.pages * get_page_size(), brw.check);
  }
  // `offset` is the start of a kernel client's buffer within its page. It does not affect the wire.
  const BrwInBytes& brw = request.body.brw;
  if (brw.offset % word_bytes != 0) return std::nullopt;
  return parse_transfer(brw.direction, brw.length, brw.check);
}

/// Returns an empty vector if any NID or PID in `list` is a wildcard.
std::vector<ProcessId> parse_destinations(std::span<const std::byte> list, std::endian order) {
  std::vector<ProcessId> servers;
  for (; !list.empty(); list = list.subspan(Destination::bytes)) {
    Destination entry;
    unpack(list.data(), entry, order);
    if (entry.nid.unpack().is_any() || entry.pid == any_pid) return {};
    servers.emplace_back(entry.nid.unpack(), entry.pid);
  }
  return servers;
}

/// Without any path to `server`, the test runs, and its RPCs fail with the cause.
bool has_rail(const Node& node, const Nid& source, const ProcessId& server) {
  const std::vector<Nid> sources = get_source_nids(node, server.nid);
  return sources.empty() || std::ranges::contains(sources, source);
}

LnetCounters to_lnet_counters(const Counters& counters) {
  return {.errors = static_cast<std::uint32_t>(counters.errors),
          .sent = static_cast<std::uint32_t>(counters.sent),
          .received = static_cast<std::uint32_t>(counters.received),
          .routed = static_cast<std::uint32_t>(counters.routed),
          .dropped = static_cast<std::uint32_t>(counters.dropped),
          .sent_bytes = counters.sent_bytes,
          .received_bytes = counters.received_bytes,
          .routed_bytes = counters.routed_bytes,
          .dropped_bytes = counters.dropped_bytes};
}

}  // namespace

Framework::Framework(std::shared_ptr<Resources> resources, Callback<void()> on_session_end)
    : resources_(std::move(resources)),
      worker_(resources_->node.worker()),
      on_session_end_(std::move(on_session_end)),
      session_timer_(worker_, [this] { end_session("timed out"); }),
      receiver_(worker_, framework_portal, resources_->get_worker_state(worker_),
                [this](const ReceivedRequest& incoming) { return dispatch_request(incoming); }) {}

void Framework::close() {
  receiver_.close();
  stop_source_.request_stop();
  end_session("ended because the service stopped");
}

bool Framework::is_idle() {
  reap_zombies();
  return active_request_count_ == 0 && zombies_.empty();
}

bool Framework::dispatch_request(const ReceivedRequest& incoming) {
  return active_request_count_ < max_requests &&
         (try_dispatch<MakeSession>(incoming) || try_dispatch<RemoveSession>(incoming) ||
          try_dispatch<Debug>(incoming) || try_dispatch<Batch>(incoming) ||
          try_dispatch<Stat>(incoming) || try_dispatch<AddTest>(incoming));
}

template <class Request>
bool Framework::try_dispatch(const ReceivedRequest& incoming) {
  const auto request = incoming.decode_as<Request>();
  if (!request) return false;
  Message bytes{};
  std::ranges::copy(incoming.bytes, bytes.begin());
  ++active_request_count_;
  worker_.spawn(handle_request(incoming.reply_address, *request, bytes));
  return true;
}

template <class Request>
Task<> Framework::handle_request(ReplyAddress reply_address, Received<Request> request,
                                 Message bytes) {
  reap_zombies();
  const bool is_supported = is_compatible(Request::service, request.header);
  std::optional<typename Request::Reply> reply;
  if (!is_supported || stop_token_.stop_requested()) {
    reply = typename Request::Reply{.status = Status::protocol};
  } else if constexpr (std::is_same_v<Request, AddTest>) {
    reply = co_await add_test(reply_address, request, bytes);
  } else {
    reply = make_reply(request);
  }
  // Another console's retries must not keep an abandoned session alive.
  if (find_session(request.body.session) != nullptr) {
    session_timer_.start(resources_->options.session_timeout);
  }

  bool is_reply_sent = false;
  if (reply) {
    if (session_) reply->session = session_->id;
    encode(bytes, Request::type + 1, is_supported && session_ ? session_->features : known_features,
           *reply);
    const PutOptions limits{.timeout = console_rpc_timeout, .stop = &stop_token_};
    Remote remote = reply_address.make_remote(request.body.reply_id);
    remote.urgent = true;
    const Result<Transferred> sent = co_await worker_.put(remote, bytes, limits);
    is_reply_sent = sent.has_value();
  }
  if (!is_reply_sent) resources_->get_worker_state(worker_).dropped.add();
  --active_request_count_;
}

bool Framework::is_compatible(ServiceId service, const Header& header) const {
  if (header.version != protocol_version) return false;
  if (service == ServiceId::make_session || service == ServiceId::debug) {
    return (header.features & ~known_features) == 0;
  }
  return !session_ || header.features == session_->features;
}

MakeSessionReply Framework::make_reply(const Received<MakeSession>& request) {
  const MakeSession& body = request.body;
  if (body.session.is_none()) return {.status = Status::invalid};
  if (Session* existing = find_session(body.session)) {
    ++existing->reference_count;
  } else if (session_ && body.force == 0) {
    return {
        .status = Status::busy, .timeout_seconds = get_timeout_seconds(), .name = session_->name};
  } else {
    end_session("was replaced by a forced MAKE_SESSION");
    session_ = std::make_unique<Session>(body, request.header.features, worker_.now());
    resources_->log(LogLevel::info, std::format("selftest: session {:?} of console {} started",
                                                text_of(body.name), body.session.console.unpack()));
  }
  return {.timeout_seconds = get_timeout_seconds(), .extension = pinning_magic};
}

GenericReply Framework::make_reply(const Received<RemoveSession>& request) {
  if (request.body.session.is_none()) return {.status = Status::invalid};
  Session* const session = find_session(request.body.session);
  if (session == nullptr) return {.status = session_ ? Status::busy : Status::no_session};
  if (--session->reference_count == 0) end_session("ended");
  return {};
}

DebugReply Framework::make_reply(const Received<Debug>& /*request*/) {
  if (!session_) return {.status = Status::no_session};
  return {.timeout_seconds = get_timeout_seconds(), .name = session_->name};
}

std::optional<BatchReply> Framework::make_reply(const Received<Batch>& request) {
  Session* const session = find_session(request.body.session);
  if (session == nullptr) return BatchReply{.status = Status::no_session};
  return session->control_batch(request.body);
}

StatReply Framework::make_reply(const Received<Stat>& request) {
  if (request.body.session.is_none()) return {.status = Status::invalid};
  const Session* const session = find_session(request.body.session);
  if (session == nullptr) return {.status = Status::no_session};
  StatReply reply{.tests = session->get_counters(worker_.now()),
                  .rpcs = resources_->get_counters(),
                  .lnet = to_lnet_counters(resources_->node.counters())};
  reply.tests.zombie_sessions = static_cast<std::uint32_t>(zombies_.size());
  return reply;
}

Task<std::optional<GenericReply>> Framework::add_test(ReplyAddress reply_address,
                                                      Received<AddTest> request, Message bytes) {
  const AddTest& test = request.body;
  if (const Status status = validate_test(test); status != Status::ok) {
    co_return GenericReply{status};
  }
  if (test.is_client == 0) co_return GenericReply{register_test(test, std::nullopt)};

  std::vector<std::byte> list(test.destination_count * Destination::bytes);
  const Limits limits{.timeout = console_rpc_timeout, .stop = &stop_token_};
  Remote remote = reply_address.make_remote(test.bulk_id);
  remote.whole_reply = true;
  const auto fetched = co_await worker_.get(remote, list, limits);
  if (!fetched || fetched->size_bytes != list.size()) co_return std::nullopt;
  resources_->get_worker_state(worker_).bulk_get.add(list.size());
  // Validate again: other requests may have changed the session during the GET.
  if (const Status status = validate_test(test); status != Status::ok) {
    co_return GenericReply{status};
  }

  auto workload = parse_workload(request, bytes);
  auto servers = parse_destinations(list, request.order);
  if (!workload || servers.empty()) co_return GenericReply{Status::invalid};
  const Nid source = test.extension == pinning_magic ? test.source.unpack() : Nid{};
  const auto is_connected = [&](const ProcessId& server) {
    return source.is_any() || has_rail(resources_->node, source, server);
  };
  if (!std::ranges::all_of(servers, is_connected)) co_return GenericReply{Status::no_rail};
  workload->concurrency = test.concurrency;
  ClientTest::Parameters parameters{.workload = *workload,
                                    .servers = std::move(servers),
                                    .loops = test.loops,
                                    .stop_on_error = test.stop_on_error != 0,
                                    .features = session_->features,
                                    .pinned_source = source};
  co_return GenericReply{register_test(test, std::move(parameters))};
}

Status Framework::validate_test(const AddTest& request) const {
  if (request.loops == 0 || request.concurrency == 0 || request.concurrency > max_concurrency ||
      request.session.is_none() || (request.is_client != 0 && request.destination_count == 0) ||
      request.destination_count > max_span ||
      (request.test != ServiceId::ping && request.test != ServiceId::brw)) {
    return Status::invalid;
  }
  const Session* const session = find_session(request.session);
  if (session == nullptr) return Status::no_entry;
  return session->is_running(request.batch) ? Status::busy : Status::ok;
}

Status Framework::register_test(const AddTest& request,
                                std::optional<ClientTest::Parameters> parameters) {
  auto reservation = resources_->budget.reserve(test_bytes);
  auto client_test = parameters ? ClientTest::create(resources_, std::move(*parameters)) : nullptr;
  if (!reservation || (parameters && !client_test)) {
    resources_->log(LogLevel::warning,
                    std::format("selftest: rejected a test that exceeds the memory limit of {} MiB",
                                resources_->options.memory_bytes >> 20U));
    return Status::no_memory;
  }
  session_->add_test(request.batch, std::move(client_test), std::move(reservation));
  return Status::ok;
}

Session* Framework::find_session(const SessionId& id) const {
  return session_ && session_->id == id ? session_.get() : nullptr;
}

std::uint32_t Framework::get_timeout_seconds() const {
  return static_cast<std::uint32_t>(
      std::chrono::ceil<std::chrono::seconds>(resources_->options.session_timeout).count());
}

void Framework::end_session(std::string_view reason) {
  if (!session_) return;
  resources_->log(LogLevel::info,
                  std::format("selftest: session {:?} {}", text_of(session_->name), reason));
  session_timer_.cancel();
  session_->abort();
  zombies_.push_back(std::move(session_));
  reap_zombies();
  on_session_end_();
}

void Framework::reap_zombies() {
  std::erase_if(zombies_, [](const auto& zombie) { return zombie->is_idle(); });
}

}  // namespace ulnet::selftest
