// A LockNamespace against one OST.
#include <future>
#include <memory>

#include "fs/fixture.hpp"
#include "lustre/ldlm/lock_namespace.hpp"

namespace ulnet::fs {
namespace {

using lustre::LockMode;
using lustre::LockReference;

/// Holds the locks of one file's object. Belongs to the worker.
struct LockedObject final : lustre::LockOwner {
  explicit LockedObject(const lustre::LockScope& whole_object) : scope(whole_object) {}
  void on_lock_lost(const lustre::Lock& /*lock*/) override { ++lost_count; }

  const lustre::LockScope scope;
  LockReference pin;
  std::size_t lost_count = 0;
};

class LockTest : public FileSystemTest {
 protected:
  static constexpr std::uint32_t enqueue_opcode = lustre::ldlm::enqueue_opcode;
  static constexpr std::uint32_t cancel_opcode = lustre::ldlm::cancel.opcode;
  static constexpr std::uint32_t blocking_opcode = lustre::ldlm::blocking_callback.opcode;

  LockTest() : FileSystemTest({}) {}

  void start(const lustre::LockLimits& limits = {}) {
    const lustre::Target target{.uuid = "memfs-OST0000_UUID",
                                .hosts = {cluster.get_address().mgs_nids}};
    worker.call([&] {
      client = std::make_unique<lustre::TargetClient>(
          worker, target, lustre::TargetOptions{.features = lustre::ost::client_features});
      locks = std::make_unique<lustre::LockNamespace>(*client, limits);
    });
  }

  void TearDown() override {
    worker.run(locks->close(std::chrono::seconds(30)));
    worker.call([this] {
      objects.clear();
      locks.reset();
      client.reset();
    });
    FileSystemTest::TearDown();
  }

  LockedObject& create_object(const std::string& path) {
    wait_for(tree.create_file(path, {.data = to_bytes("abc")}));
    const ObjectId id = wait_for(tree.get_layout(path)).components.at(0).objects.at(0).id;
    LockedObject& object = *objects.emplace_back(
        std::make_unique<LockedObject>(test::require_value(lustre::LockScope::for_extent(id, {}))));
    worker.call([&] { object.attach(*locks, object.scope.get_resource()); });
    return object;
  }

  template <class T>
  std::future<Result<T>> start_operation(Operation<T> operation) {
    std::promise<Result<T>> promise;
    std::future<Result<T>> future = promise.get_future();
    std::move(operation).start([promise = std::move(promise)](Result<T> result) mutable {
      promise.set_value(std::move(result));
    });
    return future;
  }

  Operation<void> pin(LockedObject& object, std::stop_token stop = {}) {
    return {worker, acquire_into(object, std::move(stop))};
  }
  void unpin(LockedObject& object) {
    worker.call([&] { object.pin = {}; });
  }
  void cache_lock(LockedObject& object) {
    wait_for(pin(object));
    unpin(object);
  }
  bool has_match(const LockedObject& object, LockMode mode = LockMode::protected_read) {
    return worker.call([&] { return object.match(mode, lustre::Extent{}).is_valid(); });
  }
  bool is_pin_valid(const LockedObject& object) {
    return worker.call([&] { return object.pin.is_valid(); });
  }
  std::size_t get_lost_count(const LockedObject& object) {
    return worker.call([&] { return object.lost_count; });
  }
  bool wait_for_rpc(std::uint32_t opcode) {
    return wait_for_report([=](const auto& report) { return report.get_rpc_count(opcode) > 0; });
  }
  bool wait_for_waiting_lock() {
    return wait_for_report([](const auto& report) { return report.waiting_lock_count > 0; });
  }
  Operation<void> append(const std::string& path) { return tree.write(path, 3, to_bytes("def")); }

  Worker& worker = client_node.worker();
  std::unique_ptr<lustre::TargetClient> client;
  std::unique_ptr<lustre::LockNamespace> locks;
  std::vector<std::unique_ptr<LockedObject>> objects;

 private:
  Task<Result<void>> acquire_into(LockedObject& object, std::stop_token stop) {
    auto lock = co_await locks->acquire(object.scope, LockMode::protected_read, std::move(stop));
    if (!lock) co_return fail(lock.error());
    object.pin = std::move(*lock);
    co_return Result<void>{};
  }
};

TEST_F(LockTest, CachesLockUntilAnotherClientNeedsIt) {
  start();
  LockedObject& object = create_object("a");
  cache_lock(object);
  EXPECT_TRUE(has_match(object));
  EXPECT_FALSE(has_match(object, LockMode::protected_write));

  wait_for(append("a"));
  EXPECT_FALSE(has_match(object));
  EXPECT_EQ(get_lost_count(object), 1U);
}

TEST_F(LockTest, PinDelaysCancelButAdmitsNoNewUser) {
  start();
  LockedObject& object = create_object("a");
  wait_for(pin(object));
  auto write = start_operation(append("a"));
  ASSERT_TRUE(test::wait_until([&] { return !has_match(object); }));
  EXPECT_TRUE(is_pin_valid(object));
  EXPECT_EQ(get_lost_count(object), 0U);

  unpin(object);
  test::require_value(write.get());
  EXPECT_EQ(get_lost_count(object), 1U);
}

TEST_F(LockTest, TakesContendedLockFromSlowUser) {
  start({.max_contended_time = std::chrono::milliseconds(10)});
  LockedObject& object = create_object("a");
  wait_for(pin(object));
  wait_for(append("a"));
  EXPECT_FALSE(is_pin_valid(object));
  EXPECT_EQ(get_lost_count(object), 1U);
}

TEST_F(LockTest, BlockingCallbackMayOvertakeReply) {
  start();
  LockedObject& object = create_object("a");
  wait_for(
      cluster.inject_fault({.kind = memfs::Fault::Kind::hold_reply, .opcode = enqueue_opcode}));
  auto pinned = start_operation(pin(object));
  ASSERT_TRUE(wait_for_report([](const auto& report) { return report.lock_count == 1; }));
  auto write = start_operation(append("a"));
  ASSERT_TRUE(wait_for_rpc(blocking_opcode));

  wait_for(cluster.clear_faults());
  test::require_value(pinned.get());
  EXPECT_TRUE(is_pin_valid(object));
  unpin(object);
  test::require_value(write.get());
  EXPECT_FALSE(has_match(object));
}

TEST_F(LockTest, LateReplyDoesNotReviveCancelledLock) {
  start({.max_contended_time = std::chrono::milliseconds(1)});
  LockedObject& object = create_object("a");
  wait_for(
      cluster.inject_fault({.kind = memfs::Fault::Kind::hold_reply, .opcode = enqueue_opcode}));
  auto pinned = start_operation(pin(object));
  ASSERT_TRUE(wait_for_report([](const auto& report) { return report.lock_count == 1; }));
  wait_for(append("a"));

  wait_for(cluster.clear_faults());
  test::require_value(pinned.get());
  EXPECT_EQ(worker.call([&] { return object.pin->get_lvb().value().size_bytes; }), 6U);
}

TEST_F(LockTest, CompletionCallbackGrantsBeforeOrAfterReply) {
  start();
  for (const bool is_reply_held : {false, true}) {
    const std::string path = is_reply_held ? "overtaken" : "ordered";
    LockedObject& object = create_object(path);
    wait_for(tree.hold_locks(path, memfs::LockScope::data));
    if (is_reply_held) {
      wait_for(
          cluster.inject_fault({.kind = memfs::Fault::Kind::hold_reply, .opcode = enqueue_opcode}));
    }
    wait_for(cluster.reset_counts());
    auto pinned = start_operation(pin(object));
    ASSERT_TRUE(wait_for_waiting_lock());
    wait_for(tree.release_locks());
    ASSERT_TRUE(wait_for_rpc(lustre::ldlm::completion_callback.opcode));
    wait_for(cluster.clear_faults());

    test::require_value(pinned.get());
    EXPECT_TRUE(worker.call([&] { return object.pin->was_delayed(); }));
    EXPECT_EQ(worker.call([&] { return object.pin->get_lvb().value().size_bytes; }), 3U);
  }
}

TEST_F(LockTest, InterruptedWaitCancelsLock) {
  start();
  LockedObject& object = create_object("a");
  wait_for(tree.hold_locks("a", memfs::LockScope::data));
  const std::stop_source stop;
  auto pinned = start_operation(pin(object, stop.get_token()));
  ASSERT_TRUE(wait_for_waiting_lock());
  stop.request_stop();
  EXPECT_TRUE(test::has_error(pinned.get(), Errc::cancelled, "memfs-OST0000"));
  EXPECT_TRUE(wait_for_report([](const auto& report) { return report.waiting_lock_count == 0; }));
}

TEST_F(LockTest, ScanKeepsLocksBoundedWithFewCancelRpcs) {
  constexpr std::size_t object_count = 200;
  start({.max_idle_count = 8});
  for (std::size_t index = 0; index < object_count; ++index) create_object(std::to_string(index));
  for (const auto& object : objects) {
    cache_lock(*object);
    ASSERT_TRUE(has_match(*objects.front()));
  }
  EXPECT_FALSE(has_match(*objects[1]));
  const memfs::Report report = get_report();
  EXPECT_LE(report.lock_count, 10U);
  // A cancel has an RPC of its own only if the test stalls for a second.
  EXPECT_LT(report.get_rpc_count(cancel_opcode), object_count / 10);
}

TEST_F(LockTest, CancelsExpiredLock) {
  start({.max_idle_time = std::chrono::milliseconds(1)});
  LockedObject& object = create_object("a");
  cache_lock(object);
  EXPECT_TRUE(test::wait_until([&] { return get_lost_count(object) == 1; }));
  // The cancel is still queued, so the callback names a lock that the client has forgotten.
  wait_for(append("a"));
}

TEST_F(LockTest, ReplaysOnlyLocksInUse) {
  start();
  LockedObject& pinned = create_object("pinned");
  LockedObject& idle = create_object("idle");
  wait_for(pin(pinned));
  cache_lock(idle);
  wait_for(cluster.restart_target("OST0000"));
  cache_lock(create_object("later"));
  EXPECT_EQ(get_report().replayed_lock_count, 1U);
  EXPECT_TRUE(is_pin_valid(pinned));
  EXPECT_EQ(get_lost_count(idle), 1U);

  // The cancel needs the new handle.
  unpin(pinned);
  wait_for(append("pinned"));
  EXPECT_EQ(get_lost_count(pinned), 1U);
}

TEST_F(LockTest, EvictionTakesPinnedLock) {
  start();
  LockedObject& object = create_object("a");
  LockedObject& other = create_object("b");
  wait_for(pin(object));
  wait_for(cluster.evict_clients("OST0000"));
  cache_lock(other);
  EXPECT_FALSE(is_pin_valid(object));
  EXPECT_EQ(get_lost_count(object), 1U);
  EXPECT_EQ(get_report().get_rpc_count(cancel_opcode), 0U);
}

}  // namespace
}  // namespace ulnet::fs
