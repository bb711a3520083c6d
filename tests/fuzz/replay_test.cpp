#include "fuzz/target.hpp"

namespace ulnet::fuzz {
namespace {

// A seed that is no longer valid would limit the fuzzer's coverage to the target's first check.
TEST(Fuzz, EachTargetAcceptsItsSeeds) {
  for (const Target& target : get_all_targets()) {
    const Seeds seeds = target.make_seeds();
    EXPECT_FALSE(seeds.empty()) << target.name;
    for (std::size_t index = 0; index < seeds.size(); ++index) {
      SCOPED_TRACE(testing::Message() << target.name << ", seed " << index);
      EXPECT_TRUE(target.run(seeds[index]));
    }
  }
}

TEST(Fuzz, RegressionInputsPass) {
  const std::vector<Target> targets = get_all_targets();
  for (const auto& file :
       std::filesystem::recursive_directory_iterator(ULNET_TEST_DATA "/../fuzz/findings")) {
    if (file.is_directory()) continue;
    SCOPED_TRACE(file.path());
    const auto target =
        std::ranges::find(targets, file.path().parent_path().filename().string(), &Target::name);
    ASSERT_NE(target, targets.end());
    target->run(read_file(file));
  }
}

}  // namespace
}  // namespace ulnet::fuzz
