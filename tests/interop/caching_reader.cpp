// A client that keeps its caches between reads, which no command does.
//
//   caching-reader LOCAL_NID MGSNID:/NAME[/SUBDIRECTORY] OUTPUT_FILE
//
// Each line of standard input is `read PATH`, or `keep PATH` to use one open file for all reads of
// PATH. The content goes to OUTPUT_FILE, and then `done ERRNO RPC_COUNT` to standard output.
#include <fstream>
#include <iostream>
#include <map>
#include <span>
#include <string>
#include <ulnet/fs.hpp>
#include <ulnet/ulnet.hpp>
#include <vector>

namespace {

namespace fs = ulnet::fs;
using ulnet::fail;
using ulnet::Result;

class CachingReader {
 public:
  CachingReader(fs::FileSystem file_system, fs::Context context, std::string output_path)
      : file_system_(std::move(file_system)),
        context_(std::move(context)),
        output_path_(std::move(output_path)) {}

  Result<void> serve_requests() {
    std::cout << "ready\n" << std::flush;
    for (std::string verb, path; std::cin >> verb >> path;) {
      const Result<void> result = copy_path(path, verb == "keep");
      if (!result) std::cerr << result.error() << '\n';
      const auto statistics = file_system_.get_statistics().wait();
      if (!statistics) return fail(statistics.error());
      std::cout << "done " << (result ? 0 : fs::get_errno(result.error())) << ' '
                << statistics->ost_rpc_count << '\n'
                << std::flush;
    }
    return file_system_.disconnect().wait();
  }

 private:
  Result<void> copy_path(const std::string& path, bool keep_open) {
    if (keep_open && open_files_.contains(path)) return copy_file(open_files_.at(path));
    auto file = file_system_.open(context_, path).wait();
    if (!file) return fail(file.error());
    if (keep_open) return copy_file(open_files_.emplace(path, std::move(*file)).first->second);
    return copy_file(*file).and_then([&] { return file->close().wait(); });
  }

  Result<void> copy_file(fs::File& file) const {
    std::ofstream output(output_path_);
    // Not a multiple of a page, so that reads start and end inside pages.
    std::vector<char> buffer(100'000);
    for (std::uint64_t offset = 0;;) {
      const auto size = file.read(offset, std::as_writable_bytes(std::span(buffer))).wait();
      if (!size) return fail(size.error());
      if (*size == 0) return {};
      output.write(buffer.data(), static_cast<std::streamsize>(*size));
      offset += *size;
    }
  }

  fs::FileSystem file_system_;
  fs::Context context_;
  std::string output_path_;
  std::map<std::string, fs::File> open_files_;
};

Result<void> run_reader(const char* local_nid, const char* mount_string, const char* output_path) {
  const auto nid = ulnet::Nid::parse(local_nid);
  if (!nid) return fail(nid.error());
  const auto node = ulnet::Node::start({.nids = {*nid}});
  if (!node) return fail(node.error());
  const auto credentials = fs::Credentials::get_current();
  if (!credentials) return fail(credentials.error());

  const fs::Context context{*credentials};
  // Emulated guests are slow, and an idle client would drop its caches.
  const fs::Options options{.idle_timeout = std::chrono::hours(1)};
  return fs::Address::parse(mount_string)
      .and_then([&](const fs::Address& address) {
        return fs::FileSystem::connect(node->worker(), context, address, options).wait();
      })
      .and_then([&](fs::FileSystem file_system) {
        return CachingReader(std::move(file_system), context, output_path).serve_requests();
      });
}

}  // namespace

int main(int argc, char** argv) {
  const std::span arguments(argv, static_cast<std::size_t>(argc));
  const auto result = arguments.size() == 4
                          ? run_reader(arguments[1], arguments[2], arguments[3])
                          : fail(ulnet::Errc::invalid_argument, "expected 3 arguments");
  if (!result) std::cerr << result.error() << '\n';
  return result ? 0 : 1;
}
