// The client's permission checks. Root reads everything first, so that the caches are warm and the
// MDT has no chance to refuse.
#include <linux/capability.h>
#include <linux/fs.h>
#include <unistd.h>

#include <format>
#include <string>
#include <ulnet/format.hpp>
#include <ulnet/fs.hpp>
#include <vector>

#include "fs/fixture.hpp"

namespace ulnet::fs {
namespace {

using Tag = AclEntry::Tag;

class PermissionTest : public FileSystemTest {
 protected:
  static constexpr std::uint32_t owner_uid = 100;
  static constexpr std::uint32_t owning_gid = 200;

  static memfs::AttributeChanges make_owned(std::uint32_t mode) {
    return {.mode = mode, .uid = owner_uid, .gid = owning_gid};
  }
  static Context make_capable(unsigned capability) {
    return {Credentials(1, 1, {}, std::uint64_t{1} << capability)};
  }
  /// Returns what `context` may do, such as `r-x`.
  static std::string describe_access(FileSystem& file_system, const Context& context,
                                     const Location& location) {
    std::string text;
    for (const auto& [permission, letter] : {std::pair(R_OK, 'r'), {W_OK, 'w'}, {X_OK, 'x'}}) {
      const int error_number = wait_for_errno(
          file_system.check_access(context, location, static_cast<unsigned>(permission)));
      text += error_number == 0 ? letter : '-';
    }
    return text;
  }
  std::string describe_access(const Context& context, const Location& location) {
    return describe_access(get_file_system(), context, location);
  }

  const Context owner = make_user_context(owner_uid, owning_gid);
  const Context member = make_user_context(1, 1, {5, owning_gid});
  const Context other = make_user_context(1, 1);
};

TEST_F(PermissionTest, AppliesOneClassOfTheModeAndThenCapabilities) {
  wait_for(tree.create_file("0421", {.attributes = make_owned(0421)}));
  wait_for(tree.create_file("0", {.attributes = make_owned(0)}));
  wait_for(tree.create_directory("directory", {.attributes = make_owned(0)}));
  const std::vector<std::tuple<Context, std::string, std::string>> cases{
      {owner, "0421", "r--"},
      {member, "0421", "-w-"},
      {other, "0421", "--x"},
      {make_user_context(0, 0), "0", "---"},
      {make_capable(CAP_DAC_READ_SEARCH), "0", "r--"},
      {make_capable(CAP_DAC_READ_SEARCH), "directory", "r-x"},
      {make_capable(CAP_DAC_OVERRIDE), "0", "rw-"},
      {make_capable(CAP_DAC_OVERRIDE), "0421", "rwx"},
      {make_capable(CAP_DAC_OVERRIDE), "directory", "rwx"}};
  for (const auto& [context, path, expected] : cases) {
    EXPECT_EQ(describe_access(context, path), expected) << path;
  }
  wait_for(tree.set_attributes("0421", {.flags = FS_IMMUTABLE_FL}));
  EXPECT_EQ(wait_for_errno(get_file_system().check_access(root, "0421", W_OK)), EPERM);
}

TEST_F(PermissionTest, AppliesTheAcl) {
  const Acl acl{{.tag = Tag::owner, .permissions = 4},
                {.tag = Tag::user, .permissions = 0, .id = 10},
                {.tag = Tag::user, .permissions = 7, .id = 11},
                {.tag = Tag::owning_group, .permissions = 0},
                {.tag = Tag::group, .permissions = 5, .id = 20},
                {.tag = Tag::group, .permissions = 2, .id = 21},
                {.tag = Tag::mask, .permissions = 6},
                {.tag = Tag::other, .permissions = 1}};
  wait_for(tree.create_file("file", {.attributes = make_owned(0)}));
  EXPECT_FALSE(wait_for(get_file_system().stat(root, "file")).has_acl);
  wait_for(tree.set_acl("file", acl));
  EXPECT_TRUE(wait_for(get_file_system().stat(root, "file")).has_acl);
  EXPECT_EQ(wait_for(get_file_system().get_acl(other, "file")), acl);

  const Context in_both_groups = make_user_context(1, 20, {21});
  const std::vector<std::pair<Context, std::string>> cases{{owner, "r--"},
                                                           {make_user_context(10, 20), "---"},
                                                           {make_user_context(11, 1), "rw-"},
                                                           {member, "---"},
                                                           {in_both_groups, "rw-"},
                                                           {other, "--x"}};
  for (const auto& [context, expected] : cases) {
    EXPECT_EQ(describe_access(context, "file"), expected) << context.credentials.get_uid();
  }
  // One entry must grant all that is requested.
  EXPECT_EQ(wait_for_errno(get_file_system().check_access(in_both_groups, "file", R_OK | W_OK)),
            EACCES);
}

TEST_F(PermissionTest, ChecksEachComponentOnACacheHit) {
  wait_for(tree.create_directory("a", {.layout = "-i 1", .attributes = make_owned(0711)}));
  const Fid inner = wait_for(tree.create_directory("a/b"));
  wait_for(tree.create_file("a/b/file"));
  wait_for(tree.create_symbolic_link("link", "a/b/file"));
  FileSystem& file_system = get_file_system();
  EXPECT_EQ(wait_for_errno(file_system.stat(other, "link")), 0);

  wait_for(tree.set_attributes("a", {.mode = 0710}));
  for (const std::string path : {"a/b/file", "link", "a/none", "a/.", "a/.."}) {
    std::ignore = file_system.stat(root, path).wait();
    EXPECT_EQ(wait_for_errno(file_system.stat(other, path)), EACCES) << path;
    EXPECT_NE(wait_for_errno(file_system.stat(member, path)), EACCES) << path;
  }
  EXPECT_EQ(wait_for_errno(file_system.stat(other, "a/")), 0);
  EXPECT_EQ(wait_for_errno(file_system.stat(other, {inner, "file"})), 0);
}

TEST_F(PermissionTest, ChecksTheDirectoriesAboveASubdirectory) {
  wait_for(tree.create_directory("a", {.attributes = make_owned(0700)}));
  wait_for(tree.create_directory("a/b"));
  Address address = cluster.get_address();
  address.subdirectory = "a/b";
  EXPECT_EQ(wait_for_errno(FileSystem::connect(client_node.worker(), other, address)), EACCES);
  EXPECT_EQ(wait_for_errno(FileSystem::connect(client_node.worker(), owner, address)), 0);
}

TEST_F(PermissionTest, FollowsOnlyTheOwnersLinkInAStickyDirectory) {
  wait_for(tree.create_directory("tmp", {.attributes = {.mode = 01777}}));
  wait_for(tree.create_symbolic_link("tmp/link", "..", {.uid = owner_uid}));
  EXPECT_EQ(wait_for_errno(get_file_system().stat(owner, "tmp/link")), 0);
  EXPECT_EQ(wait_for_errno(get_file_system().stat(root, "tmp/link")), EACCES);
}

TEST_F(PermissionTest, ListingNeedsReadAndAttributesNeedSearch) {
  wait_for(tree.create_directory("a", {.attributes = make_owned(0741)}));
  wait_for(tree.create_file("a/file"));
  const auto get_listing_errnos = [&](const Context& context) {
    auto directory =
        get_file_system().open_directory(context, "a", {.attributes = AttributeMask::basic}).wait();
    if (!directory) return std::pair(get_errno(directory.error()), 0);
    const Result<Attributes> attributes =
        wait_for(directory->read()).at(0).attributes.value_or(fail_with_errno(ENODATA));
    return std::pair(0, attributes ? 0 : get_errno(attributes.error()));
  };
  EXPECT_EQ(get_listing_errnos(root), std::pair(0, 0));
  EXPECT_EQ(get_listing_errnos(member), std::pair(0, EACCES));
  EXPECT_EQ(get_listing_errnos(other), std::pair(EACCES, 0));
}

TEST_F(PermissionTest, SendsTheSupplementaryGroupThatTheMdtNeeds) {
  constexpr std::uint32_t acl_gid = 5;
  wait_for(tree.create_directory("a", {.attributes = {.mode = 0710, .gid = 6}}));
  wait_for(tree.create_file("a/by_group", {.attributes = make_owned(0640)}));
  wait_for(tree.create_file("a/by_acl"));
  wait_for(tree.set_acl("a/by_acl", {{.tag = Tag::owner, .permissions = 6},
                                     {.tag = Tag::owning_group, .permissions = 0},
                                     {.tag = Tag::group, .permissions = 4, .id = acl_gid},
                                     {.tag = Tag::mask, .permissions = 4},
                                     {.tag = Tag::other, .permissions = 0}}));
  for (const std::string path : {"a/by_group", "a/by_acl"}) {
    const Context in_all_groups = make_user_context(1, 1, {4, acl_gid, 6, owning_gid});
    EXPECT_EQ(wait_for_errno(get_file_system().open(in_all_groups, path)), 0) << path;
    EXPECT_EQ(wait_for_errno(get_file_system().open(make_user_context(1, 1, {6}), path)), EACCES);
  }
}

TEST_F(PermissionTest, RefusesAnOpenThatAGroupUnknownToTheMdtDenies) {
  wait_for(tree.create_file("file", {.attributes = make_owned(0604)}));
  EXPECT_EQ(wait_for_errno(get_file_system().open(other, "file")), 0);
  EXPECT_EQ(wait_for_errno(get_file_system().open(member, "file")), EACCES);
}

TEST_F(PermissionTest, FiltersXattrsByNamespace) {
  wait_for(tree.create_file("file", {.attributes = make_owned(0600)}));
  for (const std::string name : {"user.a", "trusted.a", "security.a"}) {
    wait_for(tree.set_xattr("file", name, "value"));
  }
  const std::vector<std::pair<Context, std::vector<int>>> cases{
      {root, {0, 0, 0}}, {owner, {0, ENODATA, 0}}, {other, {EACCES, ENODATA, 0}}};
  for (const auto& [context, expected] : cases) {
    const std::vector<Xattr> listed = wait_for(get_file_system().get_xattrs(context, "file"));
    std::vector<int> error_numbers;
    for (const std::string name : {"user.a", "trusted.a", "security.a"}) {
      error_numbers.push_back(wait_for_errno(get_file_system().get_xattr(context, "file", name)));
      EXPECT_EQ(std::ranges::contains(listed, name, &Xattr::name), error_numbers.back() == 0);
    }
    EXPECT_EQ(error_numbers, expected);
  }
  EXPECT_EQ(wait_for_errno(get_file_system().get_xattr(root, "file", "other.a")), EOPNOTSUPP);
}

TEST_F(PermissionTest, LayoutNeedsReadOnTheFileOrItsDirectory) {
  wait_for(tree.create_directory("a", {.attributes = make_owned(0751)}));
  wait_for(tree.create_file("a/private", {.attributes = make_owned(0600)}));
  wait_for(tree.create_file("a/public"));
  FileSystem& file_system = get_file_system();
  EXPECT_EQ(wait_for_errno(file_system.get_layout(member, "a/private")), 0);
  EXPECT_EQ(wait_for_errno(file_system.get_layout(other, "a/private")), EACCES);
  EXPECT_EQ(wait_for_errno(file_system.get_layout(other, "a/public")), 0);
  EXPECT_EQ(wait_for_errno(file_system.get_layout(other, "a")), EACCES);
  EXPECT_EQ(wait_for_errno(file_system.get_directory_layout(other, "a")), EACCES);
}

TEST_F(PermissionTest, AppliesRootSquash) {
  wait_for(tree.create_file("file", {.attributes = make_owned(0421)}));
  wait_for(tree.set_xattr("file", "user.a", "value"));
  const std::string nid = std::format("{}", client_node.nids().front());
  // Each parameter is added to the previous ones.
  const std::vector<std::pair<std::string, std::string>> cases{
      {"llite.other-*.root_squash=1:1", "rwx"},
      {"llite.memfs-*.root_squash=0x64:1", "r--"},
      {"llite.*.root_squash=1:200", "-w-"},
      {"llite.*.root_squash=0:x", "-w-"},
      {"llite.*.nosquash_nids=192.0.2.[1,3]@tcp " + nid, "rwx"},
      {"llite.*.nosquash_nids=" + nid + " 192.0.2.[1@tcp", "-w-"},
      {"llite.*.nosquash_nids=192.0.2.1@tcp 0@lo", "-w-"},
      {"llite.*.nosquash_nids=*@tcp", "rwx"},
      {"llite.*.nosquash_nids=NONE", "-w-"},
      {"llite.*.root_squash=0:0", "rwx"}};
  for (const auto& [parameter, expected] : cases) {
    wait_for(cluster.set_parameter(parameter));
    FileSystem file_system = connect();
    EXPECT_EQ(describe_access(file_system, root, "file"), expected) << parameter;
    EXPECT_EQ(describe_access(file_system, other, "file"), "--x") << parameter;
    EXPECT_EQ(wait_for_errno(file_system.get_xattr(root, "file", "user.a")),
              expected.starts_with('r') ? 0 : EACCES)
        << parameter;
  }
}

TEST_F(PermissionTest, FollowsRootSquashInTheClientLogWhileConnected) {
  wait_for(tree.create_directory("a", {.attributes = make_owned(0700)}));
  wait_for(tree.create_file("a/file"));
  const auto get_stat_errno = [&] {
    return wait_for_errno(get_file_system().stat(root, "a/file"));
  };
  EXPECT_EQ(get_stat_errno(), 0);
  wait_for(cluster.set_client_parameter("llite.root_squash=1:1"));
  EXPECT_TRUE(test::wait_until([&] { return get_stat_errno() == EACCES; }));
  wait_for(cluster.set_client_parameter("llite.nosquash_nids=*@tcp"));
  EXPECT_TRUE(test::wait_until([&] { return get_stat_errno() == 0; }));
}

}  // namespace
}  // namespace ulnet::fs
