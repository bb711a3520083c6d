// lustre::TargetClient against a model of an MDT, in simulated time.
#include <cerrno>

#include "lustre/target/callback_service.hpp"
#include "lustre/target/target_client.hpp"
#include "lustre/wire/connect.hpp"
#include "simulation/model_target.hpp"
#include "support/results.hpp"

namespace ulnet::simulation::recovery {
namespace {

using lustre::CallOptions;
using lustre::SavedRequest;
using lustre::Slot;
using rpc::Body;
using test::has_error;
using test::require_value;
using testing::ElementsAre;
using Reply = Result<lustre::Reply<std::uint64_t>>;

/// Keeps an open replayable in the way that the metadata client does.
struct OpenFile {
  Operation operation;
  SavedRequest saved_open{SavedRequest::Retention::until_released};
  SavedRequest saved_close{};

  void set_handle(std::uint64_t handle) {
    operation.handle = handle;
    saved_open.rewrite(operation);
    saved_close.rewrite(operation);
  }
};

class Recovery final : public lustre::TargetObserver {
 public:
  explicit Recovery(test::Random& random) : scheduler(random) {
    run_on_worker(worker, [this] {
      client.emplace(
          worker,
          lustre::Target{.kind = lustre::TargetKind::mdt,
                         .uuid = "fs-MDT0000_UUID",
                         .hosts = {server_host.config.nids}},
          lustre::TargetOptions{
              .features = lustre::mdt::client_features, .max_in_flight = 4, .job_id = "job.7"});
    });
    get_client().add_observer(*this);
  }
  Recovery(const Recovery&) = delete;
  Recovery& operator=(const Recovery&) = delete;
  ~Recovery() override {
    std::ignore = wait_for(get_client().close());
    run_on_worker(worker, [this] { client.reset(); });
    scheduler.run_for(10s);
  }

  lustre::TargetClient& get_client() { return client.value(); }  // NOLINT(*-optional-access)

  template <class T>
  std::shared_ptr<std::optional<T>> start(Task<T> task) {
    auto result = std::make_shared<std::optional<T>>();
    run_on_worker(worker, [&] {
      ulnet::detail::start(std::move(task), [result](T value) { *result = std::move(value); });
    });
    return result;
  }

  template <class T>
  T wait_for(const std::shared_ptr<std::optional<T>>& result) {
    scheduler.run_until([&] { return result->has_value(); }, 2000s);
    return std::move(result->value());  // NOLINT(*-optional-access): throws, and fails the test.
  }
  template <class T>
  T wait_for(Task<T> task) {
    return wait_for(start(std::move(task)));
  }

  Task<Reply> call(Method method, std::uint64_t id, CallOptions options = {}) {
    if (method.opcode == modify.opcode) options.slot = Slot::modifying;
    if (method.opcode == close.opcode) options.slot = Slot::close;
    const Operation operation{.id = id};
    Reply reply = co_await get_client().call(method, operation, std::move(options));
    if (reply && method.opcode == enqueue.opcode) locks.insert(id);
    co_return reply;
  }

  Task<Reply> open_file(std::uint64_t id) {
    OpenFile file{.operation = {.id = id}};
    Reply reply = co_await call(open, id, {.slot = Slot::modifying, .saved = &file.saved_open});
    if (!reply) co_return reply;
    OpenFile& stored = files.emplace(id, std::move(file)).first->second;
    stored.set_handle(reply->contents);
    stored.saved_open.set_replay_handler([&stored](const rpc::ReplyMessage& replayed) {
      stored.set_handle(require_value(replayed.decode<std::uint64_t>()));
    });
    co_return reply;
  }

  /// Until it is committed, the open stays in the replay list, and still updates its close.
  Task<Reply> close_file(std::uint64_t id) {
    OpenFile& file = files.at(id);
    file.saved_open.release();
    return call(close, id, {.saved = &file.saved_close});
  }

  void on_lost(const Error& cause) override { events.push_back("lost " + cause.message); }
  void on_restored() override { events.emplace_back("restored"); }
  void on_evicted() override {
    events.emplace_back("evicted");
    locks.clear();
  }
  Task<> replay_locks() override {
    for (const std::uint64_t id : std::set(locks)) {
      std::ignore = co_await call(enqueue, id, {.is_lock_replay = true});
    }
  }

  /// Returns the opcode and the flags of each request since the last CONNECT.
  [[nodiscard]] std::vector<std::pair<std::uint32_t, std::uint32_t>> list_requests() const {
    std::vector<std::pair<std::uint32_t, std::uint32_t>> requests;
    requests.reserve(target.log.size());
    for (const Body& body : target.log) requests.emplace_back(body.opcode, body.flags);
    return requests;
  }

  static Host& start_host(Host& host) {
    host.start();
    return host;
  }

  Scheduler scheduler;
  Network network{scheduler};
  Host client_host{scheduler, network, {.nids = {test::parse_nid("192.0.2.1@tcp")}, .workers = 2}};
  Host server_host{scheduler, network, {.nids = {test::parse_nid("192.0.2.2@tcp")}, .workers = 1}};
  ModelTarget target{start_host(server_host)};
  Worker& worker = start_host(client_host).pick_worker();
  std::optional<lustre::TargetClient> client;
  std::map<std::uint64_t, OpenFile> files;
  std::set<std::uint64_t> locks;
  std::vector<std::string> events;
};

class TargetClient : public testing::Test {
 protected:
  test::Random random{1};
  Recovery simulation{random};
  Scheduler& scheduler = simulation.scheduler;
  ModelTarget& target = simulation.target;
  lustre::TargetClient& client = simulation.get_client();

  Reply call(Method method, std::uint64_t id, CallOptions options = {}) {
    return simulation.wait_for(simulation.call(method, id, std::move(options)));
  }
  auto start_call(Method method, std::uint64_t id, CallOptions options = {}) {
    return simulation.start(simulation.call(method, id, std::move(options)));
  }
  [[nodiscard]] std::multiset<std::uint16_t> list_held_tags() const {
    std::multiset<std::uint16_t> tags;
    for (const auto& request : target.held_requests) tags.insert(request.body.tag);
    return tags;
  }
};

TEST_F(TargetClient, ReturnsStatusAndBuffersAndNamesTheTarget) {
  const auto reply = require_value(call(query, 301, {.user = {{.uid = 7, .gid = 8}}}));
  EXPECT_EQ(std::pair(reply.get_status(), reply.contents), std::pair(301, 301UL));
  const Body& request = target.log.back();
  EXPECT_EQ(std::tuple(request.flags, request.uid, request.gid), std::tuple(Body::has_ids, 7U, 8U));
  EXPECT_EQ(target.last_job_id, "job.7");

  const auto to_id = [](int error_number) { return static_cast<std::uint64_t>(-error_number); };
  const auto failed = require_value(call(query, to_id(EREMOTE), {.accepts_error_status = true}));
  EXPECT_EQ(std::pair(failed.get_status(), failed.contents), std::pair(-EREMOTE, to_id(EREMOTE)));
  EXPECT_EQ(call(query, to_id(ENOENT)).error().message, "No such file or directory");
  EXPECT_EQ(call(query, to_id(EIO)).error().message, "fs-MDT0000: Input/output error");
  target.holds_requests = true;
  EXPECT_TRUE(has_error(call(query, 0, {.timeout = 3s}), Errc::timed_out, "fs-MDT0000: no reply"));
  EXPECT_EQ(client.get_rpc_count(), 5U);
}

TEST_F(TargetClient, LimitsTagsAndAdmitsOneMoreCloseAndAllUrgentCalls) {
  target.holds_requests = true;
  std::vector<std::shared_ptr<std::optional<Reply>>> replies;
  replies.reserve(6);
  for (std::uint64_t id = 0; id < 6; ++id) replies.push_back(start_call(modify, id));
  scheduler.run_for(1s);
  EXPECT_THAT(list_held_tags(), ElementsAre(1, 2, 3));
  for (std::uint64_t id = 0; id < 6; ++id) {
    for (const Method& method : {close, query, urgent_query}) {
      replies.push_back(start_call(method, id));
    }
  }
  scheduler.run_for(1s);
  EXPECT_EQ(list_held_tags().count(0), client.get_options().max_in_flight + 6);
  EXPECT_EQ(list_held_tags().size(), list_held_tags().count(0) + 4);
  EXPECT_EQ(list_held_tags().count(4), 1U);
  target.release_requests();
  for (const auto& reply : replies) EXPECT_TRUE(simulation.wait_for(reply));
}

TEST_F(TargetClient, ReplaysRequestsThenLocksAndResumesAtTheSameStep) {
  constexpr std::pair replayed_open{open.opcode, Body::replay};
  constexpr std::pair replayed_change{modify.opcode, Body::replay};
  constexpr std::pair replayed_lock{enqueue.opcode, Body::request_replay_done};
  constexpr std::pair final_ping{rpc::ping.opcode, Body::replay_done};
  constexpr std::pair next_call{query.opcode, 0U};
  const auto restart_and_list_requests = [this](std::optional<std::uint32_t> flags_to_drop) {
    target.restart();
    target.drop_reply_to_flags = flags_to_drop;
    require_value(call(query, 0));
    auto requests = simulation.list_requests();
    std::erase(requests, std::pair(rpc::ping.opcode, 0U));
    return requests;
  };
  require_value(simulation.wait_for(simulation.open_file(1)));
  require_value(call(modify, 2));
  target.commit();
  require_value(call(modify, 3));
  require_value(call(enqueue, 4));

  EXPECT_THAT(restart_and_list_requests(std::nullopt),
              ElementsAre(replayed_open, replayed_change, replayed_lock, final_ping, next_call));
  EXPECT_EQ(target.last_connect.features.transno, 1U);
  EXPECT_THAT(
      simulation.events,
      ElementsAre("lost fs-MDT0000: the target has restarted, and is in recovery", "restored"));
  EXPECT_THAT(restart_and_list_requests(Body::replay),
              ElementsAre(std::pair(open.opcode, Body::replay | Body::resent), replayed_change,
                          replayed_lock, final_ping, next_call));
  EXPECT_THAT(restart_and_list_requests(Body::request_replay_done),
              ElementsAre(replayed_lock, final_ping, next_call));
  EXPECT_TRUE(has_error(call(enqueue, 5, {.is_lock_replay = true}), Errc::invalid_argument));
  EXPECT_EQ(client.get_generation(), 0U);

  // A close that is queued during recovery gets the new handle.
  target.restart();
  require_value(simulation.wait_for(simulation.close_file(1)));
  EXPECT_THAT(target.open_handles, testing::IsEmpty());
}

TEST_F(TargetClient, KeepsBulkOwnerUntilCommitAndDisconnectsOnlyWhenIdle) {
  auto owner = std::make_shared<int>();
  require_value(call(modify, 1, {.bulk_owner = owner}));
  EXPECT_EQ(owner.use_count(), 2);
  EXPECT_FALSE(simulation.wait_for(client.disconnect_if_idle()));
  target.commit();
  scheduler.run_for(30s);  // The reply to a ping reports the commit.
  EXPECT_EQ(owner.use_count(), 1);

  SavedRequest saved(SavedRequest::Retention::until_released);
  require_value(call(open, 2, {.slot = Slot::modifying, .saved = &saved}));
  EXPECT_FALSE(simulation.wait_for(client.disconnect_if_idle()));
  saved.discard();
  EXPECT_TRUE(simulation.wait_for(client.disconnect_if_idle()));
  scheduler.run_for(100s);
  EXPECT_FALSE(target.has_export());

  // A call that starts during the DISCONNECT connects afresh, which is no eviction.
  require_value(call(query, 0));
  const auto is_idle = simulation.start(client.disconnect_if_idle());
  require_value(call(query, 0));
  EXPECT_TRUE(simulation.wait_for(is_idle));
  EXPECT_THAT(simulation.events, testing::IsEmpty());
}

TEST_F(TargetClient, EvictionFailsTheOldGenerationExceptStatelessCalls) {
  require_value(call(modify, 1));
  target.holds_requests = true;
  std::vector<std::shared_ptr<std::optional<Reply>>> replies;
  for (std::uint64_t id = 2; id < 8; ++id) replies.push_back(start_call(modify, id));
  const auto stateless = start_call(query, 0, {.is_stateless = true});
  scheduler.run_for(1s);
  client.suspend();
  replies.push_back(start_call(query, 0));
  target.evict();
  target.holds_requests = false;
  EXPECT_TRUE(simulation.wait_for(stateless));
  run_on_worker(simulation.worker, [this] { client.resume(); });
  for (const auto& reply : replies) {
    EXPECT_TRUE(lustre::is_eviction(simulation.wait_for(reply).error()));
  }
  EXPECT_EQ(client.get_generation(), 1U);
  EXPECT_THAT(simulation.events, ElementsAre("evicted"));
  EXPECT_EQ(target.transactions.size(), 1U);
  EXPECT_TRUE(simulation.wait_for(client.disconnect_if_idle()));
}

TEST_F(TargetClient, StopEndsTheWaitButNotACallThatMustFinish) {
  target.holds_requests = true;
  std::stop_source stop;
  const CallOptions options{.stop = stop.get_token(), .must_finish = true};
  const auto waited = simulation.start(
      client.finish_in_background(simulation.call(enqueue, 1, options), stop.get_token()));
  const auto ordinary = start_call(query, 0, {.stop = stop.get_token()});
  scheduler.run_for(1s);
  stop.request_stop();
  EXPECT_TRUE(has_error(simulation.wait_for(waited), Errc::cancelled, "fs-MDT0000"));
  EXPECT_TRUE(has_error(simulation.wait_for(ordinary), Errc::cancelled, "fs-MDT0000"));
  EXPECT_TRUE(has_error(call(enqueue, 2, options), Errc::cancelled));
  EXPECT_TRUE(
      has_error(simulation.wait_for(client.finish_in_background(simulation.call(modify, 3), {})),
                Errc::timed_out, "fs-MDT0000: no reply in 900 s"));
  target.release_requests();
  scheduler.run_for(100s);
  EXPECT_THAT(simulation.locks, ElementsAre(1));
  EXPECT_EQ(target.transactions.size(), 1U);
}

TEST_F(TargetClient, StopAndCloseWaitBrieflyForABulkTransfer) {
  std::array<std::byte, 1> memory{};
  for (const bool is_answered : {false, true}) {
    target.holds_requests = true;
    std::stop_source stop;
    const auto reply = start_call(read, 0, {.stop = stop.get_token(), .bulk_in = memory});
    scheduler.run_for(100ms);
    stop.request_stop();
    scheduler.run_for(1s);
    EXPECT_FALSE(reply->has_value());
    if (is_answered) target.release_requests();
    scheduler.run_for(5s);
    ASSERT_TRUE(reply->has_value());
    const Reply result = simulation.wait_for(reply);
    EXPECT_EQ(result.has_value(), is_answered);
    EXPECT_TRUE(result || result.error().code == Errc::cancelled);
  }

  target.holds_requests = true;
  const auto reply = start_call(read, 0, {.bulk_in = memory});
  scheduler.run_for(100ms);
  const auto closed = simulation.start(client.close(4s));
  scheduler.run_for(1s);
  EXPECT_TRUE(target.has_export());
  EXPECT_TRUE(has_error(simulation.wait_for(reply), Errc::stopped));
  EXPECT_TRUE(simulation.wait_for(closed));
}

TEST_F(TargetClient, SuspensionHoldsBackOnlyOrdinaryCalls) {
  client.suspend();
  const auto held = start_call(query, 0);
  EXPECT_TRUE(call(urgent_query, 0));
  EXPECT_TRUE(call(close, 0));
  EXPECT_FALSE(held->has_value());
  require_value(simulation.wait_for(client.close()));
  EXPECT_TRUE(has_error(simulation.wait_for(held), Errc::stopped));
  EXPECT_FALSE(target.has_export());
}

TEST_F(TargetClient, RetriesARefusedConnectAsReaderAndNamesSecurityFlavors) {
  target.reader_error = target.writer_error = EACCES;
  const Reply refused = call(query, 0);
  ASSERT_TRUE(has_error(refused, Errc::remote, "Kerberos"));
  EXPECT_THAT(refused.error().message, testing::StartsWith("fs-MDT0000: the target rejected"));
  EXPECT_EQ(refused.error().remote_errno, EACCES);
  target.reader_error = 0;
  target.writer_error = EROFS;
  require_value(call(query, 0));
  EXPECT_NE(client.get_features().flags & lustre::feature::read_only, 0U);
}

TEST_F(TargetClient, MovesToNewNidsAtOnce) {
  run_on_worker(simulation.worker, [this] { client.set_nids({test::parse_nid("192.0.2.9@tcp")}); });
  const auto reply = start_call(query, 0);
  scheduler.run_for(200s);
  EXPECT_TRUE(client.is_down());
  EXPECT_THAT(simulation.events, ElementsAre(testing::StartsWith("lost fs-MDT0000: ")));
  run_on_worker(simulation.worker, [this] {
    client.set_nids(simulation.server_host.config.nids);
    client.reconnect_now();
  });
  scheduler.run_for(500ms);
  EXPECT_TRUE(reply->has_value());
  EXPECT_FALSE(client.is_down());

  target.restart();
  run_on_worker(simulation.worker, [this] { client.reconnect_now(); });
  scheduler.run_for(500ms);
  EXPECT_FALSE(target.is_recovering());
}

TEST_F(TargetClient, AnswersCallbacksOnItsOwnWorker) {
  // With a client on each worker, the callback for one of them arrives at the other's buffers.
  Worker& other_worker = simulation.client_host.get_node()->worker(1 - simulation.worker.index());
  const auto make_handler = [](Worker& expected_worker) {
    return [&expected_worker](lustre::IncomingCall& incoming) {
      EXPECT_TRUE(expected_worker.is_current());
      incoming.reply(-303, require_value(incoming.decode<std::uint64_t>()) + incoming.get_opcode());
    };
  };
  constexpr std::uint64_t other_cookie = 2;
  lustre::CallbackRegistration::Handler other_handler = make_handler(other_worker);
  std::optional<lustre::CallbackRegistration> other_client;
  run_on_worker(other_worker,
                [&] { other_client.emplace(other_worker, other_cookie, other_handler); });
  client.set_callback_handler(make_handler(simulation.worker));
  require_value(call(query, 0));

  Worker& server = simulation.server_host.pick_worker();
  const auto send_callback = [&](std::uint64_t cookie) {
    std::array<std::byte, 1024> memory{};
    rpc::Message reply;
    Region region;
    run_on_worker(server, [&] {
      region = require_value(server.expose(memory, {.portal = 16, .match_bits = 128}));
      rpc::send_message(
          server, {.peer = simulation.client_host.config.nids[0], .portal = 15, .match_bits = 128},
          {.handle = cookie, .opcode = 106}, rpc::Contents(std::uint64_t{1000}));
    });
    scheduler.run_for(1s);
    run_on_worker(server, [&] { region.unlink(); });
    EXPECT_EQ(reply.parse(memory), nullptr);
    return std::pair(reply.body.status,
                     rpc::detail::decode<std::uint64_t>(reply.contents).value_or(0));
  };
  EXPECT_EQ(send_callback(target.last_connect.cookie), std::pair(-303, 1106UL));
  EXPECT_EQ(send_callback(1), std::pair(-ENOTCONN, 0UL));
  EXPECT_EQ(send_callback(other_cookie), std::pair(-303, 1106UL));
  run_on_worker(other_worker, [&] { other_client.reset(); });
}

/// Opens and closes a file, or leaves it open, or takes a lock, or makes a change.
Task<Reply> run_random_operation(Recovery& simulation, std::uint64_t id) {
  if (id % 4 == 0) co_return co_await simulation.call(modify, id);
  if (id % 4 == 1) co_return co_await simulation.call(enqueue, id, {.must_finish = true});
  Reply opened = co_await simulation.open_file(id);
  if (!opened || id % 4 == 2) co_return opened;
  co_return co_await simulation.close_file(id);
}

TEST(RecoveryFaultInjection, NoAnsweredRequestIsLostOrRunsTwice) {
  constexpr std::uint64_t operation_count = 40;
  test::for_each_seed(25, [](test::Random& random) {
    Recovery simulation(random);
    Scheduler& scheduler = simulation.scheduler;
    ModelTarget& target = simulation.target;
    require_value(simulation.wait_for(simulation.get_client().connect()));
    std::vector<std::shared_ptr<std::optional<Reply>>> replies;
    while (replies.size() < operation_count) {
      replies.push_back(simulation.start(run_random_operation(simulation, replies.size())));
      scheduler.run_for(scheduler.pick_duration(random.pick_value<Duration>({0ms, 5ms, 10s})));
      if (random.is_one_in(6)) target.restart();
      // A real target commits no new transno until its recovery has ended.
      if (random.is_one_in(8) && !target.is_recovering()) target.commit();
      if (random.is_one_in(6)) {
        simulation.network.set_faults(
            {.max_delay = random.pick_value<Duration>({2ms, 100ms, 3s}),
             .drop_odds = random.pick_value<std::uint64_t>({0, 5, 20}),
             .disconnect_odds = random.pick_value<std::uint64_t>({0, 30})});
      }
    }
    simulation.network.set_faults({});
    for (const auto& reply : replies) require_value(simulation.wait_for(reply));
    scheduler.run_for(400s);

    std::multiset<std::uint64_t> expected_ids;
    std::map<std::uint64_t, std::uint64_t> expected_handles;
    for (std::uint64_t id = 0; id < operation_count; id += 4) {
      expected_ids.insert({id, id + 2, id + 3, id + 3});
      expected_handles[id + 2] = simulation.files.at(id + 2).operation.handle;
    }
    std::multiset<std::uint64_t> ids;
    for (const auto& [transno, transaction] : target.transactions) ids.insert(transaction.id);
    EXPECT_EQ(ids, expected_ids);
    EXPECT_EQ(target.open_handles, expected_handles);
    EXPECT_EQ(target.locks, simulation.locks);
    EXPECT_EQ(simulation.get_client().get_generation(), 0U);
  });
}

}  // namespace
}  // namespace ulnet::simulation::recovery
