// Sends the targets what the file system client never would.
#include <functional>
#include <ulnet/rpc.hpp>

#include "lustre/wire/intent.hpp"
#include "lustre/wire/ost.hpp"
#include "memfs/fixture.hpp"

namespace ulnet::memfs {
namespace {

using namespace lustre;  // NOLINT(google-build-using-namespace)
using testing::HasSubstr;

/// `ldlm_request`, without the checks of LockRequest.
struct RawLock {
  LockDescriptor descriptor{};
  std::uint32_t flags = 0;
  std::uint32_t handle_count = 0;
  std::array<Handle, 2> handles{1, 0};
  auto fields() { return std::tie(flags, handle_count, descriptor, handles); }
};

struct RawRead {
  Obdo obdo;
  IoObject object;
  std::vector<Niobuf> niobufs;
  auto buffers() { return std::tie(obdo, object, niobufs); }
};

class RequestTest : public ClusterTest {
 protected:
  RequestTest() : ClusterTest({.callback_timeout = std::chrono::milliseconds(20)}) {}

  rpc::Client connect(const char* target, const rpc::Protocol& protocol, rpc::Features features) {
    features.flags &= ~feature::multiple_modifying_rpcs;
    return {client_node.worker(),
            {.nids = node.nids(), .protocol = protocol, .target = target, .features = features}};
  }

  /// Returns the errno of the reply, or 0.
  template <class Contents, class Known, class Reply>
  static int send(rpc::Client& client, const rpc::Method<Known, Reply>& method, Contents contents) {
    const rpc::Method<Contents, rpc::Nothing> untyped{.opcode = method.opcode,
                                                      .portal = method.portal,
                                                      .version = method.version,
                                                      .reply_portal = method.reply_portal};
    const auto reply = client.call(untyped, std::move(contents)).wait();
    return reply ? 0 : fs::get_errno(reply.error());
  }

  [[nodiscard]] RawLock make_extent_lock(std::uint64_t first, std::uint64_t last) const {
    return {{.type = LockType::extent,
             .resource = to_resource(object),
             .requested_mode = LockMode::protected_read,
             .policy = {first, last}}};
  }

  int read(std::vector<Niobuf> niobufs, rpc::Client& client, Handle lock_handle = 0) {
    Obdo obdo = make_obdo(object);
    obdo.add_flags(obdo_flag::short_io);
    obdo.valid |= lock_handle != 0 ? valid::lock_handle : 0;
    obdo.lock_handle = lock_handle;
    const IoObject header{.object = object,
                          .niobuf_count = static_cast<std::uint32_t>(niobufs.size())};
    return send(client, ost::read_inline, RawRead{obdo, header, std::move(niobufs)});
  }

  /// Returns the errno of the intent.
  int open(OpenRecord record) {
    const auto scope = require_value(lustre::LockScope::for_inode(fid, inode_bit::lookup));
    record.flags |= open_flag::by_fid;
    const auto lock =
        LockRequest::make_enqueue(scope, LockMode::concurrent_read, lock_flag::has_intent, 1);
    const auto reply = mdt_client.call(mdt::open_intent, {.lock = lock, .record = record}).wait();
    return reply ? reply->lock.get_intent_errno() : fs::get_errno(reply.error());
  }

  const fs::Fid fid =
      require_value(tree.create_file("file", {.data = test::make_pattern(10),
                                              .attributes = {.mode = 0640, .gid = 7}})
                        .wait());
  const fs::ObjectId object =
      require_value(tree.get_layout("file").wait()).components[0].objects[0].id;
  Node client_node = test::start_node();
  rpc::Client mdt_client = connect("memfs-MDT0000_UUID", mdt::protocol, mdt::client_features);
  rpc::Client ost_client = connect("memfs-OST0000_UUID", ost::protocol, ost::client_features);
};

TEST_F(RequestTest, RecordsEachTrap) {
  RawLock without_resource = make_extent_lock(0, 4095);
  without_resource.descriptor.resource = {};
  rpc::Client other = connect("memfs-OST0000_UUID", ost::protocol, ost::client_features);
  const auto scope = require_value(lustre::LockScope::for_extent(object, {}));
  const Handle foreign_handle =
      require_value(
          other
              .call(ldlm::enqueue, LockRequest::make_enqueue(scope, LockMode::protected_read, 0, 1))
              .wait())
          .lock.server_handle;
  RawLock replayed = make_extent_lock(0, 4095);
  replayed.flags = lock_flag::replay;

  const std::vector<std::pair<const char*, std::function<int()>>> cases{
      {"invalid lock", [&] { return send(ost_client, ldlm::enqueue, without_resource); }},
      {"invalid lock", [&] { return send(ost_client, ldlm::enqueue, make_extent_lock(1, 4095)); }},
      {"invalid lock",
       [&] { return send(ost_client, ldlm::enqueue, make_extent_lock(8192, 4095)); }},
      {"lock of type 11",
       [&] { return send(mdt_client, ldlm::enqueue, make_extent_lock(0, 4095)); }},
      {"outside recovery", [&] { return send(ost_client, ldlm::enqueue, replayed); }},
      {"create without a FID", [&] { return open({.flags = open_flag::create}); }},
      {"open without checks", [&] { return open({.fid = fid, .flags = 010}); }},
      {"open as MDS_REINT",
       [&] { return send(mdt_client, rpc::Method<>{.opcode = 36, .version = 2}, OpenRecord{}); }},
      {"invalid read", [&] { return read({{0, 0}}, ost_client); }},
      {"invalid read", [&] { return read({{0, 10}, {20, 10}}, ost_client); }},
      {"another connection", [&] { return read({{0, 10}}, ost_client, foreign_handle); }},
      {"malformed", [&] { return send(ost_client, ldlm::cancel, std::array<std::byte, 88>{}); }}};
  for (std::size_t index = 0; index < cases.size(); ++index) {
    EXPECT_EQ(cases[index].second(), EPROTO) << index;
    ASSERT_EQ(get_report().traps.size(), index + 1);
    EXPECT_THAT(get_report().traps.back(), HasSubstr(cases[index].first));
  }
}

TEST_F(RequestTest, ReadNeedsALock) {
  EXPECT_EQ(read({{0, 10}}, ost_client), ESTALE);
  EXPECT_EQ(read({{0, 10, niobuf_flag::server_lock}}, ost_client), 0);
  ASSERT_EQ(send(ost_client, ldlm::enqueue, make_extent_lock(0, 4095)), 0);
  EXPECT_EQ(read({{0, 10}}, ost_client), 0);
}

TEST_F(RequestTest, EvictsAClientThatIgnoresACallback) {
  ASSERT_EQ(send(ost_client, ldlm::enqueue, make_extent_lock(0, 4095)), 0);
  // The lock has been expanded to the whole object.
  require_value(tree.write("file", 100000, test::make_pattern(1)).wait());
  const Report report = get_report();
  EXPECT_EQ(report.get_rpc_count(ldlm::blocking_callback.opcode), 1U);
  EXPECT_EQ(report.eviction_count, 1U);
  EXPECT_EQ(report.lock_count, 0U);
}

TEST_F(RequestTest, OpenChecksPermissionsAndReportsALeak) {
  EXPECT_EQ(open({.caller = {.uid = 1}, .fid = fid, .flags = open_flag::read}), EACCES);
  EXPECT_EQ(open({.caller = {.uid = 0}, .fid = fid, .flags = open_flag::write}), EROFS);
  EXPECT_EQ(open({.caller = {.uid = 1, .groups = {8, 7}}, .fid = fid, .flags = open_flag::read}),
            0);
  EXPECT_EQ(get_report().open_handle_count, 1U);
  require_value(mdt_client.disconnect().wait());
  EXPECT_EQ(get_report().leaked_handle_count, 1U);
}

}  // namespace
}  // namespace ulnet::memfs
