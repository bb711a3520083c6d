// Paths, attributes, xattrs and opens, and their coherence with another client's changes.
#include <sys/sysmacros.h>

#include <format>
#include <future>
#include <string>
#include <ulnet/fs.hpp>

#include "fs/fixture.hpp"
#include "lustre/wire/intent.hpp"
#include "lustre/wire/ost.hpp"

namespace ulnet::fs {
namespace {

using testing::HasSubstr;

class NamespaceTest : public FileSystemTest {
 protected:
  Attributes stat(const Location& location, AttributeMask mask = AttributeMask::basic) {
    return wait_for(get_file_system().stat(root, location, mask));
  }
  int get_stat_errno(const Location& location) {
    return wait_for_errno(get_file_system().stat(root, location));
  }
  /// Returns the number of intents since the last call.
  std::uint64_t take_intent_count() {
    const std::uint64_t count = get_report().get_rpc_count(lustre::ldlm::enqueue_opcode);
    wait_for(cluster.reset_counts());
    return count;
  }
  bool wait_for_handle_count(std::size_t count) {
    return wait_for_report(
        [count](const memfs::Report& report) { return report.open_handle_count == count; });
  }
};

TEST_F(NamespaceTest, ResolvesPathsLikeLinux) {
  const Fid top = get_file_system().get_root();
  const Fid outer = wait_for(tree.create_directory("a", {.layout = "-i 1"}));
  const Fid inner = wait_for(tree.create_directory("a/b", {.layout = "-c 2"}));
  const Fid file = wait_for(tree.create_file("a/b/file"));
  const Fid file_link = wait_for(tree.create_symbolic_link("to_file", "a/b/file"));
  for (const auto& [name, link_target] :
       std::map<std::string, std::string>{{"to_inner", "a//b/"},
                                          {"a/up", ".."},
                                          {"loop", "loop"},
                                          {"absolute", "/a"},
                                          {"a/outside", "../../a"},
                                          {"dangling", "none"},
                                          {"file_with_slash", "a/b/file/"}}) {
    wait_for(tree.create_symbolic_link(name, link_target));
  }
  const auto repeat = [](std::string_view text, std::size_t count) {
    return std::views::repeat(text, count) | std::views::join | std::ranges::to<std::string>();
  };

  const std::vector<std::pair<Location, Fid>> found{
      {"", top},
      {"/../..//", top},
      {"a/./b//file", file},
      {"a/b/..", outer},
      {"to_file", file},
      {Location("to_file").without_following(), file_link},
      {Location("to_inner/").without_following(), inner},
      {Location("to_inner/file").without_following(), file},
      {"to_inner/..", outer},
      {"a/up/../a", outer},
      {repeat("a/up/", 40), top},
      {file, file},
      {{inner, "file"}, file},
      {{inner, ".."}, outer},
      {{inner, "../../.."}, top},
      {{inner, "/a"}, outer}};
  const std::vector<std::pair<Location, int>> failing{
      {"none", ENOENT},
      {"a/b/none/x", ENOENT},
      {"dangling", ENOENT},
      {"a/b/file/", ENOTDIR},
      {"a/b/file/..", ENOTDIR},
      {"to_file/x", ENOTDIR},
      {"file_with_slash", ENOTDIR},
      {"loop", ELOOP},
      {repeat("a/up/", 41), ELOOP},
      {"absolute", EXDEV},
      {"a/outside", EXDEV},
      {std::string(255, 'x'), ENOENT},
      {std::string(256, 'x'), ENAMETOOLONG},
      {repeat("./", 2048), ENAMETOOLONG},
      {std::string("a\0b", 3), EINVAL},
      {Fid{}, ENOENT},
      {Fid{.sequence = file.sequence, .object_id = 9999}, ENOENT}};
  for (const std::string_view caches : {"cold", "warm"}) {
    SCOPED_TRACE(caches);
    for (const auto& [location, fid] : found) EXPECT_EQ(stat(location).fid, fid) << location.path;
    for (const auto& [location, error_number] : failing) {
      EXPECT_EQ(get_stat_errno(location), error_number) << location.path;
    }
  }
  EXPECT_EQ(wait_for(get_file_system().read_link(root, "absolute")), "/a");
  EXPECT_EQ(wait_for_errno(get_file_system().read_link(root, "a")), EINVAL);
}

TEST_F(NamespaceTest, SubdirectoryIsTheRoot) {
  const Fid subdirectory = wait_for(tree.create_directory("a", {.layout = "-i 1"}));
  const Fid file = wait_for(tree.create_file("a/file"));
  FileSystem file_system = connect(client_options, "a");
  EXPECT_EQ(file_system.get_root(), subdirectory);
  EXPECT_EQ(wait_for(file_system.lookup(root, "../file")), file);
}

TEST_F(NamespaceTest, ReportsTheAttributesOfEachType) {
  const memfs::AttributeChanges attributes{.mode = 02751,
                                           .uid = 7,
                                           .gid = 8,
                                           .project_id = 9,
                                           .modification_time = Timestamp(std::chrono::days(99))};
  wait_for(tree.create_file("file", {.data = to_bytes("hello"), .attributes = attributes}));
  wait_for(tree.link("file", "second_name"));
  wait_for(tree.create_node("no_layout", S_IFREG));
  wait_for(tree.create_node("device", S_IFCHR, makedev(1, 3), attributes));
  wait_for(tree.create_symbolic_link("link", "file"));
  wait_for(tree.create_directory("remote", {.layout = "-i 1", .attributes = attributes}));
  wait_for(tree.create_directory("striped", {.layout = "-c 2"}));
  for (int index = 0; index < 6; ++index) {
    wait_for(tree.create_directory(std::format("striped/{}", index)));
  }
  wait_for(tree.create_file("released", {.data = to_bytes("archived")}));
  wait_for(tree.release_file("released", false));

  const auto get_fields = [](const Attributes& value) {
    return std::tuple(to_string(value.fid), value.mode, value.uid, value.gid, value.project_id,
                      value.device, value.mdt_index, value.link_count, value.size_bytes,
                      value.modification_time);
  };
  for (const std::string name :
       {"file", "no_layout", "device", "link", "remote", "striped", "released"}) {
    EXPECT_EQ(get_fields(stat(Location(name).without_following(), AttributeMask::all)),
              get_fields(wait_for(tree.stat(name))))
        << name;
  }
  EXPECT_EQ(stat("striped", AttributeMask::all).link_count, 8U);
}

TEST_F(NamespaceTest, CachesUntilAnotherClientMakesAChange) {
  for (const std::string layout : {"-i 0", "-i 1", "-c 2"}) {
    SCOPED_TRACE(layout);
    wait_for(tree.create_directory(layout, {.layout = layout}));
    const std::string file = layout + "/file";
    const std::string other = layout + "/other";
    wait_for(tree.create_file(file));
    wait_for(tree.set_xattr(file, "user.key", "old"));
    const auto read_everything = [&] {
      stat(layout, AttributeMask::all);
      return std::tuple(stat(file).mode & 0777U, get_stat_errno(other),
                        wait_for(get_file_system().get_xattr(root, file, "user.key")),
                        wait_for(get_file_system().get_layout(root, file)).components.size());
    };
    EXPECT_EQ(read_everything(), std::tuple(0644U, ENOENT, "old", 1U));
    take_intent_count();
    read_everything();
    EXPECT_EQ(take_intent_count(), 0U);

    wait_for(tree.set_xattr(file, "user.key", "new"));
    EXPECT_EQ(read_everything(), std::tuple(0644U, ENOENT, "new", 1U));
    wait_for(tree.set_attributes(file, {.mode = 0600}));
    EXPECT_EQ(read_everything(), std::tuple(0600U, ENOENT, "new", 1U));
    wait_for(tree.migrate_file(file, "-E 1M -c 1 -E eof -c 2"));
    EXPECT_EQ(read_everything(), std::tuple(0600U, ENOENT, "new", 2U));
    const Fid replacement = wait_for(tree.create_file(other));
    EXPECT_EQ(read_everything(), std::tuple(0600U, 0, "new", 2U));

    wait_for(tree.rename(other, file));
    EXPECT_EQ(stat(file).fid, replacement);
    EXPECT_EQ(get_stat_errno(other), ENOENT);
    wait_for(tree.rename(layout, layout + ".old"));
    EXPECT_EQ(get_stat_errno(file), ENOENT);
  }
}

TEST_F(NamespaceTest, DoesNotCacheAnAbsentNameThatIsCreatedDuringTheLookup) {
  stat("");
  wait_for(cluster.inject_fault(
      {.kind = memfs::Fault::Kind::hold_reply, .opcode = lustre::ldlm::enqueue_opcode}));
  std::promise<bool> is_found;
  get_file_system().lookup(root, "new").start([&](const Result<Fid>& fid) {
    is_found.set_value(fid.has_value());
  });
  ASSERT_TRUE(wait_for_report([](const memfs::Report& report) { return report.fault_count == 1; }));
  wait_for(tree.create_file("new"));
  stat("");  // The directory has the UPDATE bit again when the reply arrives.
  wait_for(cluster.clear_faults());
  EXPECT_FALSE(is_found.get_future().get());
  EXPECT_EQ(get_stat_errno("new"), 0);
}

TEST_F(NamespaceTest, RepeatsACallAfterAnEviction) {
  wait_for(tree.create_file("file"));
  stat("file");
  wait_for(cluster.evict_clients("MDT0000"));
  wait_for(tree.set_attributes("file", {.mode = 0600}));
  EXPECT_EQ(get_stat_errno("none"), ENOENT);
  EXPECT_EQ(stat("file").mode & 0777U, 0600U);
}

TEST_F(NamespaceTest, CopyingASmallFileTakesOneIntentForTheOpenAndOneForTheXattrs) {
  const Fid directory = wait_for(tree.create_directory("a"));
  const std::vector<std::byte> data = to_bytes("small");
  wait_for(tree.create_file("a/file", {.layout = "-E 1M -L mdt -E eof -c 1", .data = data}));
  stat("a");
  take_intent_count();

  File file = wait_for(get_file_system().open(root, {directory, "file"}, {.direct = true}));
  EXPECT_EQ(wait_for(file.stat()).size_bytes, data.size());
  EXPECT_EQ(read_to_end(file), data);
  wait_for(get_file_system().get_xattrs(root, {directory, "file"}));
  wait_for(file.close());
  const memfs::Report report = get_report();
  EXPECT_EQ(report.get_rpc_count(lustre::ldlm::enqueue_opcode), 2U);
  EXPECT_EQ(report.get_rpc_count(lustre::ost::read.opcode), 0U);
  EXPECT_EQ(report.open_handle_count, 0U);
}

TEST_F(NamespaceTest, OpensOnlyRegularFilesAndLeaksNoHandle) {
  wait_for(tree.create_directory("remote", {.layout = "-i 1"}));
  wait_for(tree.create_file("remote/file", {.data = to_bytes("data")}));
  wait_for(tree.link("remote/file", "remote_file"));
  wait_for(tree.create_symbolic_link("link", "remote_file"));
  wait_for(tree.create_directory("directory"));
  wait_for(tree.create_node("pipe", S_IFIFO));
  for (const Location& location : {Location("link"), Location(stat("link").fid)}) {
    EXPECT_EQ(read_file(location), to_bytes("data"));
  }
  for (const auto& [name, error_number] : std::map<std::string, int>{{"link", ELOOP},
                                                                     {"directory", EISDIR},
                                                                     {"remote", EISDIR},
                                                                     {"pipe", EINVAL},
                                                                     {"none", ENOENT},
                                                                     {"remote/file/", ENOTDIR}}) {
    EXPECT_EQ(wait_for_errno(get_file_system().open(root, Location(name).without_following())),
              error_number)
        << name;
  }
  EXPECT_TRUE(wait_for_handle_count(0));
}

TEST_F(NamespaceTest, ClosesTheHandleOfAnInterruptedOpen) {
  wait_for(tree.create_file("file"));
  stat("");
  wait_for(cluster.inject_fault(
      {.kind = memfs::Fault::Kind::hold_reply, .opcode = lustre::ldlm::enqueue_opcode}));
  const std::stop_source stop;
  std::promise<Error> error;
  get_file_system()
      .open({.credentials = root.credentials, .stop = stop.get_token()}, "file")
      .start([&](const Result<File>& file) { error.set_value(file.error_or(Error{})); });
  ASSERT_TRUE(wait_for_handle_count(1));
  stop.request_stop();
  const Error interruption = error.get_future().get();
  EXPECT_EQ(get_errno(interruption), EINTR);
  EXPECT_THAT(interruption.message, HasSubstr("MDT0000"));
  wait_for(cluster.clear_faults());
  EXPECT_TRUE(wait_for_handle_count(0));
}

TEST_F(NamespaceTest, ReplaysTheOpenOfARemovedFileAndClosesItsNewHandle) {
  wait_for(tree.create_file("file", {.data = to_bytes("data")}));
  File file = wait_for(get_file_system().open(root, "file"));
  wait_for(tree.remove("file"));
  wait_for(cluster.restart_target("MDT0000"));
  EXPECT_EQ(get_stat_errno("file"), ENOENT);
  EXPECT_EQ(get_report().replayed_open_count, 1U);
  EXPECT_EQ(read_to_end(file), to_bytes("data"));
  wait_for(file.close());
  EXPECT_EQ(get_report().open_handle_count, 0U);
}

TEST_F(NamespaceTest, ReadsXattrsOfAnySize) {
  for (const std::size_t value_bytes : {0U, 3000U, 60000U}) {
    const std::string file = std::to_string(value_bytes);
    const std::vector<Xattr> xattrs{{.name = "user.a", .value = std::string(value_bytes, '\0')},
                                    {.name = "user.b", .value = std::string(value_bytes, 'b')}};
    wait_for(tree.create_file(file));
    for (const Xattr& xattr : xattrs) wait_for(tree.set_xattr(file, xattr.name, xattr.value));
    EXPECT_THAT(wait_for(get_file_system().get_xattrs(make_user_context(1, 1), file)),
                testing::UnorderedElementsAreArray(xattrs));
    EXPECT_EQ(wait_for(get_file_system().get_xattr(root, file, "user.a")), xattrs[0].value);
    EXPECT_EQ(wait_for_errno(get_file_system().get_xattr(root, file, "user.c")), ENODATA);
  }
}

TEST_F(NamespaceTest, RefusesEncryptedAndForeignInodesByName) {
  const memfs::AttributeChanges encrypted{.flags = lustre::encrypted_inode_flag};
  wait_for(tree.create_file("encrypted_file", {.attributes = encrypted}));
  wait_for(tree.create_directory("encrypted_directory", {.attributes = encrypted}));
  wait_for(tree.create_file("foreign_file", {.layout = "--foreign --xattr x"}));
  wait_for(tree.create_directory("foreign_directory", {.layout = "--foreign --xattr x"}));
  FileSystem& file_system = get_file_system();
  const auto get_message = [](auto operation) {
    return std::move(operation).wait().error_or(Error{}).message;
  };
  for (const std::string kind : {"encrypted", "foreign"}) {
    EXPECT_TRUE(stat(kind + "_file").is_regular_file());
    EXPECT_THAT(get_message(file_system.open(root, kind + "_file")), HasSubstr(kind));
    EXPECT_THAT(get_message(file_system.open_directory(root, kind + "_directory")),
                HasSubstr(kind));
    EXPECT_THAT(get_message(file_system.lookup(root, kind + "_directory/x")), HasSubstr(kind));
  }
}

TEST_F(NamespaceTest, ReportsTheLayoutsOfDirectories) {
  wait_for(tree.create_directory("remote", {.layout = "-i 1"}));
  wait_for(tree.create_directory("striped", {.layout = "-c 2 -i 1"}));
  wait_for(tree.set_default_layout("striped", "-c 3"));
  FileSystem& file_system = get_file_system();
  EXPECT_EQ(wait_for(file_system.get_directory_layout(root, "remote")).mdt_index, 1U);
  EXPECT_THAT(wait_for(file_system.get_directory_layout(root, "striped")).stripes,
              testing::ElementsAre(testing::Field(&DirectoryStripe::mdt_index, 1U),
                                   testing::Field(&DirectoryStripe::mdt_index, 0U)));
  EXPECT_TRUE(wait_for(file_system.get_layout(root, "remote")).components.empty());
  EXPECT_EQ(wait_for(file_system.get_layout(root, "striped")).components.at(0).stripe_count, 3U);
}

}  // namespace
}  // namespace ulnet::fs
