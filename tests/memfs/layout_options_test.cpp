#include "lustre/options/layout_options.hpp"

#include <format>

#include "support/results.hpp"

namespace ulnet::lustre {
namespace {

using test::has_error;
using test::require_value;

/// Each component as `MIRROR:START-END COUNTxSIZE PATTERN FLAGS`, in KiB.
std::string describe_layout(std::string_view options) {
  std::string text;
  for (const fs::LayoutComponent& entry : require_value(parse_layout_options(options)).components) {
    text += std::format("{}:{}-{} {}x{} {:x} {:x};", entry.get_mirror_id(), entry.start >> 10U,
                        entry.end == fs::end_of_file ? "eof" : std::to_string(entry.end >> 10U),
                        entry.stripe_count, entry.stripe_size >> 10U, entry.pattern, entry.flags);
  }
  return text;
}

TEST(LayoutOptions, ParsesTheSyntaxOfSetstripe) {
  for (const auto& [options, expected] : std::initializer_list<std::pair<const char*, const char*>>{
           {"", ""},
           {"-c2 --stripe-size=64k", "0:0-eof 2x64 1 0;"},
           {"-C 6 --stripe-size 1M", "0:0-eof 6x1024 201 0;"},
           {"-c -1", "0:0-eof 65535x0 1 0;"},
           {"-o 2,0,1", "0:0-eof 3x0 1 0;"},
           {"-E 1M -L mdt -E 4M -c 2 -E -1",
            "0:0-1024 0x1024 100 0;0:1024-4096 2x0 1 0;0:4096-eof 2x0 1 0;"},
           {"-E 1G -z 64M -E eof -z 128M",
            "0:0-65536 0x0 1 0;0:65536-1048576 0x64 1 40;"
            "0:1048576-1048576 0x0 1 0;0:1048576-eof 0x128 1 40;"},
           {"-N2 -c 2 -N --flags stale", "1:0-eof 2x0 1 0;2:0-eof 2x0 1 0;3:0-eof 0x0 1 1;"}}) {
    EXPECT_EQ(describe_layout(options), expected) << options;
  }
}

TEST(LayoutOptions, NamesWhatIsWrong) {
  for (const auto& [options, expected] : std::initializer_list<std::pair<const char*, const char*>>{
           {"-q 1", "unknown layout option \"-q\""},
           {"-c", "-c needs a value"},
           {"-c 2001", "-c must be an integer from -1 to 2000"},
           {"-S 1000", "-S must be a multiple of 64K"},
           {"-S 99999999999P", "-S must be a multiple of 64K"},
           {"-E 2M -E 1M", "above the end of the previous"},
           {"-E 1M -S 4M -E eof", "multiples of the stripe size"},
           {"-E 1M -E 2M -L mdt", "-L mdt needs a first component"},
           {"-E eof -z 1M", "-z must be a multiple of 65536K"},
           {"-c 2 -N", "-N must precede"},
           {"--flags stale", "must follow -N"},
           {"-N --foreign", "cannot be combined"},
           {"-N16 -N", "at most 16 mirrors"}}) {
    EXPECT_TRUE(has_error(parse_layout_options(options), Errc::invalid_argument, expected));
  }
}

TEST(LayoutOptions, ParsesTheSyntaxOfSetdirstripe) {
  const auto request = require_value(parse_directory_layout_options("-i 3,1 -H fnv_1a_64"));
  EXPECT_EQ(request.stripe_count, 2);
  EXPECT_THAT(request.mdt_indexes, testing::ElementsAre(3, 1));
  EXPECT_EQ(request.hash_type, fs::name_hash::fnv_1a_64);
  EXPECT_TRUE(
      has_error(parse_directory_layout_options("-H md5"), Errc::invalid_argument, "crush2"));
}

}  // namespace
}  // namespace ulnet::lustre
