// These tests run in a network namespace, and some create further namespaces.
#include <gtest/gtest.h>

#include "cli/program/process.hpp"
#include "routing/testbed.hpp"

namespace {

class SkipAllListener final : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override {
    GTEST_SKIP() << "cannot create user and network namespaces: `unshare -Urn true` fails";
  }
};

}  // namespace

int main(int argc, char** argv) {
  const bool is_isolated = ulnet::testbed::enter_user_namespace(argv);
  testing::InitGoogleTest(&argc, argv);
  if (is_isolated) {
    ulnet::testbed::ChildProcess("ip link set lo up").wait();
  } else {
    testing::UnitTest::GetInstance()->listeners().Append(new SkipAllListener);
  }
  ulnet::cli::raise_descriptor_limit();
  return RUN_ALL_TESTS();
}
