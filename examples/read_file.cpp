// Writes a file of a Lustre file system to standard output.
//
//   example-read_file LOCAL_NID MGSNID:/FSNAME PATH
#include <iostream>
#include <span>
#include <ulnet/fs.hpp>
#include <ulnet/ulnet.hpp>
#include <vector>

namespace {

namespace fs = ulnet::fs;

// Each call can also be awaited in a coroutine, or started with a callback.
ulnet::Result<void> print_file(const char* local_nid, const char* mount_string, const char* path) {
  const auto nid = ulnet::Nid::parse(local_nid);
  if (!nid) return ulnet::fail(nid.error());
  const auto address = fs::Address::parse(mount_string);
  if (!address) return ulnet::fail(address.error());
  const auto credentials = fs::Credentials::get_current();
  if (!credentials) return ulnet::fail(credentials.error());
  const fs::Context context{*credentials};

  const auto node = ulnet::Node::start({.nids = {*nid}});
  if (!node) return ulnet::fail(node.error());
  auto file_system = fs::FileSystem::connect(node->worker(), context, *address).wait();
  if (!file_system) return ulnet::fail(file_system.error());
  auto file = file_system->open(context, path).wait();
  if (!file) return ulnet::fail(file.error());

  // Read-ahead keeps the servers busy between these calls.
  std::vector<char> buffer(std::size_t{1} << 20U);
  for (std::uint64_t offset = 0;;) {
    const auto read_bytes = file->read(offset, std::as_writable_bytes(std::span(buffer))).wait();
    if (!read_bytes) return ulnet::fail(read_bytes.error());
    if (*read_bytes == 0) return file->close().wait();
    std::cout.write(buffer.data(), static_cast<std::streamsize>(*read_bytes));
    offset += *read_bytes;
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::span arguments(argv, static_cast<std::size_t>(argc));
  if (arguments.size() != 4) {
    std::cerr << "usage: example-read_file LOCAL_NID MGSNID:/FSNAME PATH\n";
    return 2;
  }
  const auto result = print_file(arguments[1], arguments[2], arguments[3]);
  if (!result) std::cerr << result.error() << '\n';
  return result && std::cout.flush() ? 0 : 1;
}
