#include "lustre/wire/layout.hpp"

#include <format>

#include "lustre_wire/samples.hpp"

namespace ulnet::lustre {
namespace {

fs::Layout load_layout(const std::string& name) {
  return require_value(decode_layout(read_sample(name + ".layout")));
}

/// One line for each component, with the values that `lfs getstripe` prints.
std::string summarize(const fs::Layout& layout) {
  std::string text;
  for (const fs::LayoutComponent& component : layout.components) {
    text +=
        std::format("{} {} {}-{} {} {}x{}{}", component.id,
                    fs::format_component_flags(component.flags), component.start,
                    static_cast<std::int64_t>(component.end), fs::format_pattern(component.pattern),
                    component.stripe_count, component.stripe_size, component.pool);
    for (const auto& [id, generation, ost_index] : component.objects) {
      text += std::format(" {}{}", ost_index, to_string(fs::to_fid(id, ost_index)));
    }
    text += '\n';
  }
  return text;
}

TEST(LustreLayout, DecodesWhatLfsPrints) {
  const std::vector<std::pair<std::string, std::string>> samples{
      {"striped",
       "0 init 0--1 raid0 3x65536 1[0x2c0000401:0x3:0x0] 2[0x300000401:0x2:0x0] "
       "0[0x280000401:0x3:0x0]\n"},
      {"pool", "0 init 0--1 raid0 1x1048576fast 2[0x300000401:0x6:0x0]\n"},
      {"released", "0 init 0--1 raid0,released 1x4194304\n"},
      {"dom", "1 init 0-131072 mdt 0x131072\n2 0 131072--1 raid0 2x131072\n"},
      {"self-extending",
       "1 init 0-1048576 raid0 1x1048576 1[0x2c0000401:0x9:0x0]\n"
       "2 init 1048576-68157440 raid0 1x1048576 2[0x300000401:0x9:0x0]\n"
       "3 extension 68157440--1 raid0 1x65536\n"},
      {"stale-mirror",
       "65537 init 0--1 raid0 1x1048576 0[0x280000401:0xa:0x0]\n"
       "131074 init,stale 0--1 raid0 2x65536 1[0x2c0000401:0xc:0x0] 2[0x300000401:0xb:0x0]\n"}};
  for (const auto& [name, expected] : samples) {
    const fs::Layout layout = load_layout(name);
    EXPECT_EQ(summarize(layout), expected);
    EXPECT_TRUE(check_readable(layout)) << name;
    EXPECT_EQ(layout.is_released(), name == "released");
  }

  const fs::Layout mirrored = load_layout("stale-mirror");
  EXPECT_EQ(mirrored.generation, 3U);
  EXPECT_EQ(mirrored.mirror_count, 2U);
  EXPECT_EQ(fs::format_layout_flags(mirrored.flags), "wp");
  EXPECT_EQ(mirrored.components[1].get_mirror_id(), 2);
  EXPECT_TRUE(has_current_data(mirrored.components[0]));
  EXPECT_FALSE(has_current_data(mirrored.components[1]));

  const fs::Fid file_fid = load_layout("striped").components[0].file_fid;
  EXPECT_EQ(to_string(file_fid), "[0x200000402:0x7:0x0]");
  EXPECT_EQ(fs::get_inode_number(file_fid), 144115205289279495U);
}

TEST(LustreLayout, EncodesTheSameBytesAsAnMdt) {
  for (const std::string name :
       {"striped", "overstriped", "pfl", "dom", "stale-mirror", "released", "foreign"}) {
    EXPECT_EQ(encode_layout(load_layout(name)), read_sample(name + ".layout")) << name;
  }
  // In these, the MDT left unused bytes uninitialised.
  for (const fs::Layout& layout : {load_layout("pool"), load_layout("self-extending")}) {
    EXPECT_EQ(require_value(decode_layout(encode_layout(layout))), layout);
  }
  const Bytes bytes = read_sample("defaults.default-layout");
  const fs::Layout defaults = require_value(decode_default_layout(bytes));
  EXPECT_EQ(summarize(defaults), "0 0 0-1048576 raid0 1x0\n0 0 1048576--1 raid0 65535x0fast\n");
  EXPECT_EQ(encode_layout(defaults), bytes);
}

TEST(LustreLayout, NamesWhatItCannotRead) {
  const Bytes plain = read_sample("striped.layout");
  const Bytes composite = read_sample("dom.layout");
  const std::vector<std::pair<Bytes, std::string_view>> samples{
      {read_sample("foreign.layout"), "foreign"},
      {overwrite(plain, 0, 0x0BD90BD0U), "magic 0x0bd90bd0"},
      {overwrite(plain, 4, 0x801U), "raid0,compress"},
      {overwrite(plain, 4, 0x40000001U), "raid0,hole"},
      {overwrite(plain, 4, 0x11U), "raid0,0x10"},
      {overwrite(composite, 12, std::uint16_t{0x40}), "layout flag 0x40"},
      {overwrite(composite, 36, 0x1010U), "component flag 0x1000"},
      {overwrite(composite, 160, 0x0BAD0BD0U), "component magic 0x0bad0bd0"}};
  for (const auto& [bytes, name] : samples) {
    EXPECT_TRUE(is_unsupported(check_readable(require_value(decode_layout(bytes))), name));
  }
}

TEST(LustreLayout, RejectsMalformedInput) {
  for (const std::string name : {"pool", "pfl", "foreign"}) {
    const Bytes bytes = read_sample(name + ".layout");
    for (std::size_t size = 1; size < bytes.size(); ++size) {
      EXPECT_FALSE(decode_layout(std::span(bytes).first(size))) << name << ", " << size << " bytes";
    }
  }
  const Bytes plain = read_sample("striped.layout");
  const Bytes composite = read_sample("pfl.layout");
  EXPECT_TRUE(has_error(decode_layout(overwrite(plain, 24, 0U)), Errc::protocol, "of 0 bytes"));
  EXPECT_TRUE(has_error(decode_layout(overwrite(composite, 56, 0xfffffff0U)), Errc::protocol));
  const auto overlapping = require_value(decode_layout(overwrite(composite, 88, 0x10000U)));
  EXPECT_TRUE(has_error(check_readable(overlapping), Errc::protocol, "1 and 2 overlap"));
}

TEST(LustreLayout, MapsOffsetsLikeDealingOutStripeUnits) {
  const fs::LayoutComponent component{.end = 100, .stripe_size = 7, .objects{{}, {}, {}}};
  std::array<std::uint64_t, 3> object_sizes{};
  for (std::uint64_t offset = 0; offset < component.end; ++offset) {
    for (std::uint32_t index = 0; index < 3; ++index) {
      EXPECT_EQ(get_object_offset(component, index, offset), object_sizes[index]);
    }
    const auto [index, object_offset, contiguous_bytes] = locate_offset(component, offset);
    ASSERT_EQ(index, offset / 7 % 3);
    EXPECT_EQ(object_offset, object_sizes[index]++);
    EXPECT_EQ(contiguous_bytes, std::min(7 - (offset % 7), component.end - offset));
    EXPECT_EQ(get_file_offset(component, index, object_offset), offset);
    EXPECT_EQ(get_file_size(component, index, object_sizes[index]), offset + 1);
  }
  EXPECT_EQ(get_file_size(component, 2, 0), 0U);
  EXPECT_EQ(get_file_size(component, 2, fs::end_of_file / 2), fs::end_of_file);

  const fs::LayoutComponent dom = load_layout("dom").components[0];
  EXPECT_EQ(locate_offset(dom, 1000).contiguous_bytes, dom.end - 1000);
  EXPECT_EQ(get_file_size(dom, 0, dom.end * 2), dom.end);
}

TEST(LustreLayout, ObjectsOfSequenceZeroHaveTwoEncodings) {
  const fs::ObjectId numbered{.first_word = 0x500000007};
  const fs::Fid fid = fs::to_fid(numbered, 3);
  EXPECT_EQ(to_string(fid), "[0x100030005:0x7:0x0]");
  for (const fs::ObjectId& id : {numbered, fs::to_object_id(fid)}) {
    EXPECT_EQ(fs::get_object_number(id), 0x500000007U);
    EXPECT_EQ(fs::get_object_sequence(id), 0U);
    EXPECT_EQ(fs::to_fid(id, 3), fid);
  }
}

}  // namespace
}  // namespace ulnet::lustre
