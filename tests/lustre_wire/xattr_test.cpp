#include "lustre/wire/xattr.hpp"

#include "lustre_wire/samples.hpp"

namespace ulnet::lustre {
namespace {

using namespace std::string_view_literals;
using enum fs::AclEntry::Tag;

TEST(LustreAcl, HasLinuxsEncoding) {
  const Bytes bytes = to_bytes(
      "\2\0\0\0\1\0\6\0\xff\xff\xff\xff\2\0\4\0\xd2\4\0\0\4\0\0\0\xff\xff\xff\xff"
      "\x10\0\4\0\xff\xff\xff\xff\x20\0\0\0\xff\xff\xff\xff"sv);
  const fs::Acl acl{{owner, 6}, {user, 4, 1234}, {owning_group, 0}, {mask, 4}, {other, 0}};
  EXPECT_EQ(require_value(decode_acl(bytes)), acl);
  EXPECT_EQ(encode_acl(acl), bytes);
  EXPECT_FALSE(decode_acl(std::span(bytes).first(bytes.size() - 1)));
  EXPECT_FALSE(decode_acl(overwrite(bytes, 0, 1U)));
}

TEST(LustreAcl, NeedsEachRequiredEntryOnceAndInOrder) {
  const std::vector<fs::Acl> invalid_acls{{{owner}, {owning_group}},
                                          {{owner}, {user}, {owning_group}, {other}},
                                          {{owner}, {owner}, {owning_group}, {other}},
                                          {{owner}, {owning_group}, {user}, {mask}, {other}},
                                          {{owner, 8}, {owning_group}, {other}}};
  for (const fs::Acl& acl : invalid_acls) EXPECT_FALSE(decode_acl(encode_acl(acl)));
  EXPECT_TRUE(decode_acl(
      encode_acl({{owner}, {user, 0, 1}, {user, 0, 2}, {owning_group}, {mask}, {other}})));
}

TEST(LustreXattrs, ValuesMayBeEmptyOrBinaryButNotTruncated) {
  const std::vector<fs::Xattr> xattrs{{"user.empty", ""}, {"user.binary", {'\0', 'x'}}};
  const auto [names, values, sizes] = encode_xattrs(xattrs);
  EXPECT_EQ(require_value(decode_xattrs(names, values, sizes)), xattrs);
  EXPECT_FALSE(decode_xattrs(std::span(names).first(names.size() - 1), values, sizes));
  EXPECT_FALSE(decode_xattrs(names, std::span(values).first(1), sizes));
}

}  // namespace
}  // namespace ulnet::lustre
