// Byte order conversion in pack() and unpack().
#include <gmock/gmock.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <ulnet/packed.hpp>

namespace ulnet::test {
namespace {

enum class PackedOpcode : std::uint16_t { read = 0x0102 };  // NOLINT(performance-enum-size)

struct PackedRecord {
  PackedOpcode opcode{};
  Text<4> name{};
  std::array<std::int16_t, 2> offsets{};
  float ratio = 0;
  std::uint64_t size = 0;

  auto fields() { return std::tie(opcode, name, offsets, padding<2>, ratio, size); }
  friend bool operator==(const PackedRecord&, const PackedRecord&) = default;
};

TEST(Packed, SwapsEachScalarButNotText) {
  const PackedRecord record{.opcode = PackedOpcode::read,
                            .name = to_text<4>("abc"),
                            .offsets = {0x0304, -2},
                            .ratio = 1.0F,
                            .size = 0x1112131415161718};
  std::array<std::byte, packed_bytes<PackedRecord>> bytes{};
  pack(bytes.data(), record, std::endian::big);
  EXPECT_THAT((std::bit_cast<std::array<std::uint8_t, 24>>(bytes)),
              testing::ElementsAreArray({0x01, 0x02, 0x61, 0x62, 0x63, 0x00, 0x03, 0x04,
                                         0xff, 0xfe, 0x00, 0x00, 0x3f, 0x80, 0x00, 0x00,
                                         0x11, 0x12, 0x13, 0x14, 0x15, 0x16, 0x17, 0x18}));

  PackedRecord decoded;
  ASSERT_TRUE(unpack_front(bytes, decoded, std::endian::big));
  EXPECT_TRUE(decoded == record);
}

TEST(Packed, RoundTripsScalarWiderThan64Bits) {
  std::array<std::byte, packed_bytes<long double>> bytes{};
  pack(bytes.data(), 1.5L, std::endian::big);
  long double decoded = 0;
  ASSERT_TRUE(unpack_front(bytes, decoded, std::endian::big));
  EXPECT_EQ(decoded, 1.5L);
}

}  // namespace
}  // namespace ulnet::test
