// What a copy does with a source that `ulnet fs serve` cannot provide. See also test_fs_copy.py.
#include "copy/copy.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "copy/channel.hpp"
#include "copy/local_executor.hpp"
#include "fixture.hpp"

namespace ulnet::copy {
namespace {

using fs::wait_for;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class CopyTest : public fs::FileSystemTest, Output, Destination {
 protected:
  void SetUp() override {
    std::string name = std::filesystem::temp_directory_path() / "ulnet-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    local_root = name;
    wait_for(tree.create_directory("source"));
  }
  void TearDown() override {
    std::filesystem::remove_all(local_root);
    FileSystemTest::TearDown();
  }

  /// Like `cp -r source LOCAL_ROOT/copy`.
  void copy_tree() {
    const Options options{.destination = local_root / "copy", .is_recursive = true};
    const auto executor = make_local_executor(options.destination, options.policy, {});
    JobQueue jobs(get_file_system().get_worker());
    BlockingDestination destination(jobs, *executor);
    destination_ = &destination;
    Progress progress;
    const std::vector<Source> sources{{&get_file_system(), "source", "source"}};
    jobs.run(copy_sources({root, options, *this, jobs, *this, progress}, sources), [] {});
    destination_ = nullptr;
  }

  [[nodiscard]] std::set<std::string> list_local_paths() const {
    std::set<std::string> paths;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(local_root)) {
      paths.insert(entry.path().lexically_relative(local_root));
    }
    return paths;
  }

  std::filesystem::path local_root;
  std::vector<std::string> error_lines;
  /// Runs when a large file has been opened, and before it is read.
  std::function<fs::Operation<void>()> change_source;

 private:
  [[nodiscard]] std::string quote_name(std::string_view name) const override {
    return std::string(name);
  }
  void print_line(std::string_view /*line*/) override {}
  void print_error_line(std::string_view line) override { error_lines.emplace_back(line); }

  Task<Response> execute(Request request) override {
    if (change_source && std::holds_alternative<CreateFile>(request)) {
      const Result<void> result = co_await change_source();
      EXPECT_TRUE(result);
    }
    co_return co_await destination_->execute(std::move(request));
  }

  Destination* destination_ = nullptr;
};

constexpr std::uint64_t large_file_bytes = std::uint64_t{5} << 20U;

TEST_F(CopyTest, DiscardsFileThatChanges) {
  wait_for(tree.create_file("source/file"));
  for (const std::uint64_t new_size : {std::uint64_t{1}, large_file_bytes + 1}) {
    wait_for(tree.write("source/file", large_file_bytes - 1, fs::to_bytes("x")));
    change_source = [&] { return tree.truncate("source/file", new_size); };
    std::filesystem::remove_all(local_root / "copy");
    copy_tree();
    EXPECT_THAT(std::exchange(error_lines, {}),
                ElementsAre("skipping file source/file, as it changed while being copied"));
    EXPECT_THAT(list_local_paths(), ElementsAre("copy"));
  }
}

TEST_F(CopyTest, ContinuesAfterReadError) {
  constexpr std::uint32_t ost_read_opcode = 3;
  wait_for(tree.create_file("source/good", {.layout = "-i 0", .data = fs::to_bytes("x")}));
  wait_for(tree.create_file("source/bad",
                            {.layout = "-i 1", .data = std::vector<std::byte>(large_file_bytes)}));
  wait_for(cluster.inject_fault({.kind = memfs::Fault::Kind::fail,
                                 .opcode = ost_read_opcode,
                                 .target = "OST0001",
                                 .count = memfs::Fault::unlimited,
                                 .error_number = EPERM}));
  copy_tree();
  EXPECT_THAT(error_lines, ElementsAre(HasSubstr("error reading source/bad: ")));
  EXPECT_THAT(list_local_paths(), ElementsAre("copy", "copy/good"));
}

TEST_F(CopyTest, DoesNotTransferHoles) {
  constexpr std::uint64_t data_offset = (std::uint64_t{20} << 30U) + 5;
  wait_for(tree.create_file("source/file", {.layout = "-c 3"}));
  wait_for(tree.write("source/file", data_offset, fs::to_bytes("data")));
  wait_for(tree.truncate("source/file", 2 * data_offset));
  copy_tree();
  EXPECT_THAT(error_lines, IsEmpty());
  EXPECT_LT(get_report().read_bytes, large_file_bytes);
  EXPECT_EQ(std::filesystem::file_size(local_root / "copy/file"), 2 * data_offset);
  std::string data(4, '\0');
  std::ifstream(local_root / "copy/file").seekg(data_offset).read(data.data(), std::ssize(data));
  EXPECT_EQ(data, "data");
}

TEST_F(CopyTest, RefusesNameWithSlash) {
  const fs::Fid file = wait_for(tree.create_file("escaped"));
  wait_for(tree.add_raw_entry("source", "../escaped", file, S_IFREG));
  copy_tree();
  EXPECT_THAT(error_lines, testing::Not(IsEmpty()));
  EXPECT_THAT(list_local_paths(), ElementsAre("copy"));
}

TEST_F(CopyTest, LocalExecutorRefusesPathsThatLeaveDestination) {
  std::filesystem::create_directories(local_root / "copy/directory");
  std::filesystem::create_directory_symlink("..", local_root / "copy/link");
  const std::set<std::string> paths_before = list_local_paths();
  const auto executor = make_local_executor(local_root / "copy", {}, {});
  const std::string absolute_path = local_root / "new";
  for (const std::string path :
       {"../new", "directory/../../new", "link/new", absolute_path.c_str()}) {
    for (const Request& request :
         {Request(MakeDirectory{.path = path}), Request(WriteWholeFile{.file{.path = path}}),
          Request(MakeSpecialFile{.path = path, .metadata{.mode = S_IFIFO}}),
          Request(MakeHardLink{.path = path, .existing_path = "link"})}) {
      Response response;
      executor->submit(request, response);
      EXPECT_TRUE(response.has_failed()) << path << ", request " << request.index();
    }
  }
  EXPECT_EQ(list_local_paths(), paths_before);
}

/// Makes O_TMPFILE fail on the calling thread, as it does on NFS.
bool disable_unnamed_files() {
  constexpr std::uint32_t flags_offset =
      offsetof(seccomp_data, args[2]) + (std::endian::native == std::endian::big ? 4 : 0);
  auto instructions = std::to_array<sock_filter>(
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
       BPF_STMT(BPF_LD | BPF_W | BPF_ABS, flags_offset),
       BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TMPFILE & ~O_DIRECTORY, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)});
  const sock_fprog filter{.len = instructions.size(), .filter = instructions.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

TEST_F(CopyTest, LocalExecutorRemovesNamedTemporaryFiles) {
  std::jthread([this] {
    ASSERT_TRUE(disable_unnamed_files());
    auto executor = make_local_executor(local_root, {}, {});
    Response response;
    executor->submit(CreateFile{.file_id = 1, .path = "committed"}, response);
    EXPECT_THAT(list_local_paths(), ElementsAre(testing::StartsWith(".ulnet-")));
    executor->submit(CreateFile{.file_id = 2, .path = "abandoned"}, response);
    executor->submit(CommitFile{.file_id = 1, .size_bytes = 1}, response);
    executor.reset();
    EXPECT_FALSE(response.has_failed());
  }).join();
  EXPECT_THAT(list_local_paths(), ElementsAre("committed"));
}

TEST(CopyChannelTest, StopRequestEndsWaitForPeerThatDoesNotRead) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  const runtime::Descriptor peer(ends[1]);
  std::stop_source stop_source;
  stop_source.request_stop();
  const auto executor =
      make_channel_executor(runtime::Descriptor(ends[0]), stop_source.get_token());
  const std::vector<std::byte> data(large_file_bytes);
  Response response;
  executor->submit(WriteData{.data = data}, response);
  EXPECT_FALSE(executor->flush());
  EXPECT_TRUE(response.has_failed());
}

}  // namespace
}  // namespace ulnet::copy
