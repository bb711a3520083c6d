// The requests on which a server would assert cannot be made.
#include "lustre/wire/intent.hpp"
#include "lustre/wire/ost.hpp"
#include "lustre_wire/samples.hpp"

namespace ulnet::lustre {
namespace {

constexpr fs::Fid sample_fid{.sequence = 0x200000400, .object_id = 5};
constexpr fs::ObjectId sample_object = fs::to_object_id(sample_fid);

Bytes encode_lock_request(const LockRequest& request) {
  Bytes bytes(request.get_size_bytes());
  request.write(bytes.data());
  return bytes;
}

TEST(LustreLock, AScopeIsAlwaysValid) {
  EXPECT_FALSE(LockScope::for_inode({}, inode_bit::lookup));
  EXPECT_FALSE(LockScope::for_inode(sample_fid, 0));
  EXPECT_FALSE(LockScope::for_inode(sample_fid, 0x80));
  EXPECT_FALSE(LockScope::for_extent({}, {}));
  EXPECT_FALSE(LockScope::for_extent(sample_object, {.first = 8192, .last = 4096}));
  EXPECT_FALSE(LockScope::for_config("", ConfigResource::log));

  const LockScope scope =
      require_value(LockScope::for_extent(sample_object, {.first = 5000, .last = 8192}));
  EXPECT_EQ(scope.get_extent(), (Extent{.first = 4096, .last = 12287}));
  LockDescriptor descriptor = scope.make_descriptor(LockMode::protected_read);
  EXPECT_EQ(require_value(LockScope::from_descriptor(descriptor)), scope);
  ++descriptor.policy[1];
  EXPECT_TRUE(has_error(LockScope::from_descriptor(descriptor), Errc::protocol, "0x3000"));
}

TEST(LustreLock, NamesResourcesAsServersDo) {
  EXPECT_EQ(to_resource(sample_fid), (Resource{{0x200000400, 5, 0, 0}}));
  EXPECT_EQ(to_resource(sample_object), to_resource(sample_fid));
  EXPECT_EQ(to_resource(fs::to_object_id({.sequence = 0x100020000, .object_id = 9})),
            (Resource{{9, 0, 0, 0}}));
  EXPECT_EQ(to_resource("demo", ConfigResource::nid_table), (Resource{{0x6f6d6564, 2, 0, 0}}));
}

TEST(LustreLock, ModesHaveLustresCompatibility) {
  // Bit N is the mode 1 << N: EX, PW, PR, CW, CR, NL and GROUP.
  constexpr std::array<std::uint32_t, 7> compatible_modes{0x20, 0x30, 0x34, 0x38, 0x3e, 0x7f, 0x60};
  for (std::uint32_t first = 0; first < compatible_modes.size(); ++first) {
    for (std::uint32_t second = 0; second < compatible_modes.size(); ++second) {
      EXPECT_EQ(are_compatible(LockMode{1U << first}, LockMode{1U << second}),
                (compatible_modes[first] >> second) % 2 == 1)
          << first << " and " << second;
    }
  }
}

TEST(LustreLock, ARequestHasRoomForItsHandles) {
  const LockScope scope = require_value(LockScope::for_inode(sample_fid, inode_bit::update));
  const std::vector<Handle> handles{11, 12, 13};
  for (std::size_t count = 1; count <= handles.size(); ++count) {
    const std::span<const Handle> cancels = std::span(handles).first(count);
    Bytes bytes = encode_lock_request(LockRequest::make_cancel(cancels));
    EXPECT_EQ(bytes.size(), count == 3 ? 112U : 104U);
    LockRequest decoded;
    ASSERT_TRUE(decoded.read(bytes, std::endian::little));
    EXPECT_TRUE(std::ranges::equal(decoded.get_cancels(), cancels));
    bytes.pop_back();
    EXPECT_FALSE(decoded.read(bytes, std::endian::little));

    bytes = encode_lock_request(
        LockRequest::make_enqueue(scope, LockMode::protected_read, 0, 7, cancels.subspan(1)));
    ASSERT_TRUE(decoded.read(bytes, std::endian::little));
    EXPECT_EQ(decoded.get_client_handle(), 7U);
    EXPECT_TRUE(std::ranges::equal(decoded.get_early_cancels(), cancels.subspan(1)));
  }
}

TEST(LustreLock, DecodesErrorsAndInlineData) {
  EXPECT_EQ(Lvb{.block_count = 0xffbadbad80000000 - ENOENT}.get_errno(), ENOENT);
  EXPECT_EQ(Lvb{.block_count = 8}.get_errno(), 0);
  EXPECT_EQ(LockReply{.intent_status = 0xfffffff3}.get_intent_errno(), EACCES);

  Bytes buffer = encode_inline_data({.offset = 4096, .bytes = to_bytes("tail")});
  const InlineData data = require_value(decode_inline_data(buffer));
  EXPECT_EQ(data.offset, 4096U);
  EXPECT_EQ(as_text(data.bytes), "tail");
  buffer.pop_back();
  EXPECT_FALSE(decode_inline_data(buffer));
}

TEST(LustreRead, RefusesInvalidNiobufs) {
  const std::vector<std::vector<Niobuf>> invalid_lists{{},
                                                       {{0, 0}},
                                                       {{0, 100}, {200, 100}},
                                                       {{4096, 4096}, {0, 4096}},
                                                       {{1ULL << 63U, 1}},
                                                       {{1, 64U << 20U}}};
  for (const auto& niobufs : invalid_lists) {
    EXPECT_FALSE(ost::ReadRequest::create(make_obdo(sample_object), niobufs));
  }
  EXPECT_FALSE(ost::ReadRequest::create(make_obdo({}), {{{0, 1}}}));
}

TEST(LustreRead, CountsBulkDescriptorsByPagesTouched) {
  const std::vector<std::pair<Niobuf, std::uint32_t>> samples{
      {{0, 1}, 1}, {{0, 1U << 20U}, 1}, {{1, 1U << 20U}, 2}, {{0, 3U << 20U}, 4}};
  for (const auto& [niobuf, expected_count] : samples) {
    const auto request = ost::ReadRequest::create(make_obdo(sample_object), {&niobuf, 1});
    EXPECT_EQ(require_value(request).get_max_bulk_count(), expected_count);
  }
}

TEST(LustreRead, ChecksumsHaveTheStandardCheckValues) {
  const Bytes input = to_bytes("123456789");
  for (const auto& [type, expected] : {std::pair(ChecksumType::crc32c, 0xe3069283U),
                                       std::pair(ChecksumType::adler, 0x091e01deU)}) {
    Checksum checksum(type);
    checksum.add(std::span(input).first(4));
    checksum.add(std::span(input).subspan(4));
    EXPECT_EQ(checksum.get_value(), expected);
    Obdo obdo;
    obdo.set_checksum(type);
    EXPECT_EQ(obdo.get_checksum_type(), type);
  }
  EXPECT_EQ(choose_checksum_type(0xf5), ChecksumType::crc32c);
  EXPECT_EQ(choose_checksum_type(0xf3), ChecksumType::adler);
  EXPECT_EQ(choose_checksum_type(0xf1), std::nullopt);
}

}  // namespace
}  // namespace ulnet::lustre
