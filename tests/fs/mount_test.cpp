// The life cycle of a FileSystem, and changes of its configuration.
#include <future>

#include "fs/fixture.hpp"
#include "lustre/mgc/default_striping.hpp"
#include "lustre/mgc/security_rules.hpp"
#include "lustre/wire/lock.hpp"

namespace ulnet::fs {
namespace {

class MountTest : public FileSystemTest {
 protected:
  MountTest() { wait_for(tree.create_file("a", {.layout = "-c 3", .data = contents})); }

  Result<FileSystem> try_connect(Address address) {
    return FileSystem::connect(client_node.worker(), root, std::move(address), client_options)
        .wait();
  }
  std::future<Result<Attributes>> start_stat(const Context& context, const char* path) {
    return std::async(std::launch::async,
                      [operation = get_file_system().stat(context, path)]() mutable {
                        return std::move(operation).wait();
                      });
  }

  const std::vector<std::byte> contents = test::make_pattern(5000);
};

TEST(MountAddress, KeepsSubdirectory) {
  EXPECT_EQ(test::require_value(Address::parse("192.0.2.1:/fs//a/b/")).subdirectory, "a/b");
  EXPECT_EQ(test::require_value(Address::parse("192.0.2.1:/fs/")).subdirectory, "");
}

TEST(DefaultStriping, FollowsValidParameters) {
  DefaultStriping striping;
  for (const char* assignment : {"lov.stripecount=-1", "lov.stripesize=2M", "lov.stripesize=1k",
                                 "lov.stripesize=4G", "lov.stripecount=x", "lov.stripeoffset=3"}) {
    lustre::apply_lov_parameter(assignment, striping);
  }
  EXPECT_THAT(striping, testing::FieldsAre(0xffff, 2U << 20U));
}

TEST(SecurityRules, MostSpecificRuleApplies) {
  const std::vector<lustre::Target> targets{
      {.kind = lustre::TargetKind::mdt,
       .uuid = "fs-MDT0000_UUID",
       .hosts = {{test::parse_nid("192.0.2.1@tcp"), test::parse_nid("192.0.2.1@o2ib")}}}};
  const auto check = [&](const std::vector<lustre::SecurityRule>& rules) {
    return lustre::check_security_rules(rules, "fs", targets,
                                        [](Net net) { return net.type == NetType::tcp; });
  };
  const lustre::SecurityRule kerberos{"fs", "srpc.flavor.default=krb5p"};
  EXPECT_TRUE(test::has_error(check({kerberos}), Errc::file_system, "Kerberos"));
  EXPECT_TRUE(test::has_error(check({{"fs", "srpc.flavor.tcp0.cli2mdt=skpi"}}), Errc::file_system,
                              "shared keys"));
  EXPECT_FALSE(check({kerberos, {"fs", "srpc.flavor.o2ib=null"}}));
  EXPECT_TRUE(check({kerberos, {"fs", "srpc.flavor.tcp=null"}}));
  EXPECT_TRUE(check({kerberos, {"fs-MDT0000", "srpc.flavor.default=null"}}));
  EXPECT_TRUE(check({kerberos, {"fs", "srpc.flavor.default="}}));
  EXPECT_TRUE(check({{"fs", "srpc.flavor.default.mdt2ost=krb5p"}}));
}

TEST_F(MountTest, ConnectsOnlyToMgsAndFirstMdt) {
  Address address = cluster.get_address();
  address.mgs_nids.insert(address.mgs_nids.begin(), test::allocate_nid());
  const FileSystem file_system = test::require_value(try_connect(address));
  EXPECT_EQ(get_report().client_count, 2U);
}

TEST_F(MountTest, ConnectsWhileConfigurationLocksAreBlocked) {
  wait_for(cluster.inject_fault({.kind = memfs::Fault::Kind::hold_request,
                                 .opcode = lustre::ldlm::enqueue_opcode,
                                 .target = "MGS"}));
  EXPECT_EQ(read_file("a"), contents);
}

TEST_F(MountTest, FailedConnectLeavesNoExport) {
  Address address = cluster.get_address();
  address.subdirectory = "absent";
  EXPECT_EQ(get_errno(try_connect(address).error()), ENOENT);
  address.fs_name = "other";
  EXPECT_TRUE(test::has_error(try_connect(address), Errc::remote, "no file system named"));
  EXPECT_EQ(get_report().client_count, 0U);
}

TEST_F(MountTest, AddsUpUsage) {
  const Usage before = wait_for(get_file_system().get_usage(root));
  wait_for(tree.create_file("b", {.data = test::make_pattern(std::size_t{1} << 20U)}));
  const Usage after = wait_for(get_file_system().get_usage(root));
  EXPECT_LT(after.free_bytes, before.free_bytes);
  EXPECT_LE(after.free_bytes, after.total_bytes);
  EXPECT_EQ(wait_for(get_file_system().get_statistics()).ost_rpc_count, 6U);
}

TEST_F(MountTest, UsesOstThatIsAddedLater) {
  get_file_system();
  for (const bool notifies_clients : {true, false}) {
    const std::string index = std::to_string(wait_for(cluster.add_ost({}, notifies_clients)));
    wait_for(tree.create_file(index, {.layout = "-i " + index, .data = contents}));
    EXPECT_EQ(read_file(index), contents);
  }
}

TEST_F(MountTest, FollowsDeactivation) {
  EXPECT_EQ(read_file("a"), contents);
  const auto try_stat = [&] { return get_file_system().stat(root, "a").wait(); };
  wait_for(cluster.set_parameter("osc.memfs-OST0001-*.active=0"));
  EXPECT_TRUE(test::wait_until([&] {
    return static_cast<bool>(test::has_error(try_stat(), Errc::file_system, "deactivated"));
  }));
  wait_for(cluster.set_parameter("osc.memfs-OST0001-*.active=1"));
  EXPECT_TRUE(test::wait_until([&] { return try_stat().has_value(); }));
  EXPECT_EQ(read_file("a"), contents);
}

TEST_F(MountTest, IdleClientGivesUpConnectionsAndComesBack) {
  client_options.idle_timeout = std::chrono::milliseconds(20);
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(read_file("a"), contents);
    EXPECT_TRUE(wait_for_report([](const auto& report) { return report.client_count == 0; }));
  }
  EXPECT_EQ(wait_for(get_file_system().get_statistics()).eviction_count, 0U);
}

TEST_F(MountTest, SuspendedClientHoldsNothing) {
  File file = wait_for(get_file_system().open(root, "a"));
  EXPECT_EQ(read_to_end(file), contents);
  wait_for(get_file_system().suspend());
  auto held_stat = start_stat(root, "a");
  EXPECT_TRUE(wait_for_report([](const memfs::Report& report) {
    return report.lock_count + report.open_handle_count == 0;
  }));

  wait_for(tree.truncate("a", 10));
  wait_for(get_file_system().resume());
  EXPECT_EQ(test::require_value(held_stat.get()).size_bytes, 10U);
  EXPECT_EQ(read_to_end(file).size(), 10U);
}

TEST_F(MountTest, DisconnectInterruptsCallsAndClosesFiles) {
  const File file = wait_for(get_file_system().open(root, "a"));
  wait_for(cluster.stop_target("OST0001"));
  const std::stop_source unused_stop;
  auto blocked_stat = start_stat({root.credentials, unused_stop.get_token()}, "a");
  EXPECT_TRUE(wait_for_report([](const auto& report) { return report.client_count == 4; }));

  wait_for(get_file_system().disconnect());
  EXPECT_TRUE(test::has_error(blocked_stat.get(), Errc::cancelled, "memfs-OST"));
  EXPECT_EQ(get_report().client_count, 0U);
  EXPECT_TRUE(test::has_error(get_file_system().stat(root, "a").wait(), Errc::stopped));
}

}  // namespace
}  // namespace ulnet::fs
