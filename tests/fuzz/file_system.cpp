// Fuzz targets for what a Lustre server sends to the file system client.

#include "fuzz/target.hpp"
#include "lustre/wire/directory_layout.hpp"
#include "lustre/wire/directory_page.hpp"
#include "lustre/wire/intent.hpp"
#include "lustre/wire/layout.hpp"
#include "lustre/wire/xattr.hpp"
#include "support/results.hpp"

namespace ulnet::fuzz {
namespace {

// Layouts.

void check_offset_mapping(const fs::LayoutComponent& component) {
  if (!lustre::has_current_data(component) || component.start == component.end) return;
  for (const std::uint64_t offset : {component.start, component.end - 1}) {
    const auto [stripe_index, object_offset, size] = lustre::locate_offset(component, offset);
    EXPECT_LT(stripe_index, std::max<std::size_t>(component.objects.size(), 1));
    EXPECT_TRUE(size > 0 && size <= component.end - offset);
    EXPECT_EQ(lustre::get_file_offset(component, stripe_index, object_offset), offset);
    EXPECT_EQ(lustre::get_object_offset(component, stripe_index, offset), object_offset);
    EXPECT_EQ(lustre::get_file_size(component, stripe_index, object_offset + 1), offset + 1);
  }
}

bool check_file_layout(lustre::ByteView bytes) {
  check_result(lustre::decode_default_layout(bytes));
  const Result<fs::Layout> layout = lustre::decode_layout(bytes);
  if (!check_result(layout)) return false;
  std::ranges::for_each(layout->components, check_offset_mapping);
  if (!check_result(lustre::check_readable(*layout))) return true;
  const Bytes encoded = lustre::encode_layout(*layout);
  const Result<fs::Layout> decoded = lustre::decode_layout(encoded);
  EXPECT_TRUE(decoded && lustre::encode_layout(*decoded) == encoded);
  return true;
}

bool run_layout(std::string_view input) { return check_file_layout(to_bytes(input)); }

Seeds make_layout_seeds() { return read_seed_files("lustre", ".layout"); }

bool run_directory_layout(std::string_view text) {
  Input input(text);
  const std::string_view name = input.read_chunk();
  const Bytes bytes = to_bytes(input.get_remaining());
  check_result(lustre::decode_default_directory_layout(bytes));
  const Result<fs::DirectoryLayout> layout = lustre::decode_directory_layout(bytes);
  if (!check_result(layout)) return false;
  check_result(lustre::check_readable(*layout));
  if (const auto location = lustre::locate_name(*layout, name); check_result(location)) {
    EXPECT_LT(location->old_stripe_index, layout->stripes.size());
    EXPECT_LT(location->new_stripe_index, layout->stripes.size());
  }
  return true;
}

Seeds make_directory_layout_seeds() {
  Seeds seeds = read_seed_files("lustre", ".lmv");
  for (std::string& seed : seeds) seed.insert(0, encode_chunk(".name.aB3dE9"));
  return seeds;
}

// Directory pages.

bool run_directory_pages(std::string_view input) {
  constexpr std::uint64_t start_hash = 1;
  // Almost no mutation would keep the size a multiple of a page.
  Bytes pages((input.size() + lustre::page_bytes - 1) / lustre::page_bytes * lustre::page_bytes);
  std::ranges::copy(to_bytes(input), pages.begin());
  std::vector<lustre::PageEntry> entries;
  const auto end = lustre::decode_directory_pages(pages, start_hash, entries);
  if (!check_result(end)) return false;
  EXPECT_GT(end->next_hash, start_hash);
  for (const lustre::PageEntry& entry : entries) {
    EXPECT_GE(entry.hash, start_hash);
    EXPECT_TRUE(!entry.name.empty() && entry.name.size() <= lustre::max_name_bytes);
    EXPECT_FALSE(entry.name.contains('/') || entry.name.contains('\0'));
  }
  return true;
}

Seeds make_directory_page_seeds() { return read_seed_files("lustre", ".page"); }

// Lock replies and callbacks. The input is one chunk for each message buffer.

/// Whatever a server has granted, the client must be able to replay safely.
bool check_granted_lock(const lustre::LockDescriptor& descriptor) {
  const Result<lustre::LockScope> scope = lustre::LockScope::from_descriptor(descriptor);
  if (!check_result(scope) || !lustre::is_valid(descriptor.granted_mode)) return false;
  const auto replay = lustre::LockRequest::make_enqueue(*scope, descriptor.granted_mode,
                                                        lustre::lock_flag::replay, 1);
  const lustre::LockDescriptor& sent = replay.get_descriptor();
  EXPECT_NE(sent.resource.words[0], 0U);
  if (sent.type == lustre::LockType::extent) {
    const auto [first, last] = sent.get_extent();
    EXPECT_TRUE(first <= last && (first | (last + 1)) % lustre::page_bytes == 0);
  } else {
    EXPECT_EQ(sent.get_inode_bits() != 0, sent.type == lustre::LockType::inode_bits);
    EXPECT_EQ(sent.policy[1], 0U);
  }
  return true;
}

template <class Contents>
Result<Contents> decode_buffers(Input input, std::endian order) {
  Bytes lengths;
  Bytes buffers;
  std::size_t count = 0;
  for (; !input.get_remaining().empty() && count < rpc::detail::max_buffers; ++count) {
    const Bytes buffer = to_bytes(input.read_chunk());
    lengths.resize(lengths.size() + 4);
    pack(&lengths[count * 4], static_cast<std::uint32_t>(buffer.size()), order);
    buffers.append_range(buffer);
    buffers.resize(rpc::detail::align_to_8(buffers.size()));
  }
  const Nid sender;
  return rpc::detail::decode<Contents>({.lengths = lengths.data(),
                                        .buffers = buffers.data(),
                                        .count = count,
                                        .order = order,
                                        .sender = &sender});
}

bool run_lock_reply(std::string_view text) {
  Input input(text);
  const std::endian order = input.read_byte() % 2 == 0 ? std::endian::little : std::endian::big;
  if (const auto callback = decode_buffers<lustre::ldlm::CompletionRequest>(input, order)) {
    check_granted_lock(callback->lock.get_descriptor());
    EXPECT_LE(callback->lock.get_cancels().size_bytes(), text.size());
  }
  if (const auto reply = decode_buffers<lustre::mdt::XattrsIntentReply>(input, order)) {
    check_result(lustre::decode_xattrs(reply->names, reply->values, reply->value_sizes));
  }
  const auto reply = decode_buffers<lustre::mdt::OpenIntentReply>(input, order);
  if (!check_result(reply)) return false;
  const std::array results{check_granted_lock(reply->lock.descriptor),
                           check_file_layout(reply->layout),
                           check_result(lustre::decode_acl(reply->acl)),
                           check_result(lustre::decode_inline_data(reply->inline_data))};
  return !std::ranges::contains(results, false);
}

template <class Record>
std::string encode_record_chunk(const Record& record) {
  Bytes bytes(packed_bytes<Record>);
  pack(bytes.data(), record);
  return encode_chunk(to_text(bytes));
}

Seeds make_lock_reply_seeds() {
  using enum fs::AclEntry::Tag;
  constexpr fs::Fid fid{.sequence = 0x200000400, .object_id = 1};
  constexpr lustre::LockMode mode = lustre::LockMode::protected_read;
  const std::vector<fs::Xattr> xattrs{{.name = "user.name", .value = "value"}};
  const lustre::EncodedXattrs encoded = lustre::encode_xattrs(xattrs);
  const std::string last_buffers =
      encode_record_chunk(lustre::MdtBody{.fid = fid}) +
      encode_chunk(read_file(ULNET_TEST_DATA "/lustre/dom.layout")) +
      encode_chunk(
          to_text(lustre::encode_acl({{owner}, {user}, {owning_group}, {mask}, {other}}))) +
      encode_chunk(to_text(encoded.names)) + encode_chunk(to_text(encoded.values)) +
      encode_chunk(to_text(lustre::encode_inline_data({.bytes = encoded.values})));
  Seeds seeds;
  for (const auto& scope : {lustre::LockScope::for_inode(fid, lustre::inode_bit::dom),
                            lustre::LockScope::for_extent(fs::to_object_id(fid), {})}) {
    const lustre::LockReply reply{
        .descriptor = test::require_value(scope).make_descriptor(mode, mode), .server_handle = 1};
    seeds.push_back('\0' + encode_record_chunk(reply) + last_buffers);
  }
  return seeds;
}

}  // namespace

std::vector<Target> get_file_system_targets() {
  return {{"layout", run_layout, make_layout_seeds},
          {"directory-layout", run_directory_layout, make_directory_layout_seeds},
          {"directory-pages", run_directory_pages, make_directory_page_seeds},
          {"lock-reply", run_lock_reply, make_lock_reply_seeds}};
}

}  // namespace ulnet::fuzz
