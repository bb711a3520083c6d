#include <ulnet/rpc.hpp>

#include "support/nodes.hpp"

namespace ulnet::rpc {
namespace {

TEST(ServiceRole, StartFailsIfAnotherProcessOwnsTheNid) {
  constexpr Method<std::uint64_t, std::uint64_t> method{.opcode = 1};
  const Config config = test::make_test_config(test::allocate_nid());
  const Node owner = test::start_node(config);
  const Node second_node = test::start_node(config);
  Service service(second_node);
  service.handle(method, [](Call<std::uint64_t> call) { return call.request(); });
  EXPECT_TRUE(test::has_error(service.start(), Errc::nid_in_use, "another ulnet node"));
  EXPECT_TRUE(owner.check_role());
}

}  // namespace
}  // namespace ulnet::rpc
