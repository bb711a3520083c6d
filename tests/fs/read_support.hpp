// The fixture of the tests that read file data.
#pragma once

#include <algorithm>
#include <format>
#include <future>

#include "fs/fixture.hpp"
#include "lustre/wire/lock.hpp"
#include "lustre/wire/ost.hpp"

namespace ulnet::fs {

class DataTest : public FileSystemTest {
 protected:
  using Bytes = std::vector<std::byte>;
  using FaultKind = memfs::Fault::Kind;
  using FileSystemTest::FileSystemTest;

  static constexpr std::size_t kib = 1024;
  static constexpr std::size_t mib = 1024 * kib;
  static constexpr std::size_t page_size = lustre::page_bytes;
  static constexpr std::uint32_t read_opcode = lustre::ost::read.opcode;
  static constexpr std::uint32_t seek_opcode = lustre::ost::seek.opcode;
  static constexpr std::uint32_t enqueue_opcode = lustre::ldlm::enqueue_opcode;

  /// Returns the contents.
  Bytes create_file(const std::string& path, std::string_view layout, std::size_t size) {
    Bytes contents = test::make_pattern(size, ++seed_);
    wait_for(tree.create_file(path, {.layout = std::string(layout), .data = contents}));
    return contents;
  }

  /// Writes new bytes to the file, as another client, and to `contents`.
  void write(const std::string& path, Bytes& contents, std::size_t offset, std::size_t size) {
    const Bytes bytes = test::make_pattern(size, ++seed_);
    contents.resize(std::max(contents.size(), offset + size));
    std::ranges::copy(bytes, &contents[offset]);
    wait_for(tree.write(path, offset, bytes));
  }

  File open(const std::string& path, OpenOptions options = {}) {
    return wait_for(get_file_system().open(root, path, options));
  }

  /// Compares one read with the same range of `contents`.
  static testing::AssertionResult is_read_equal(File& file, std::span<const std::byte> contents,
                                                std::uint64_t offset, std::size_t size) {
    // Not zeros, so that a hole which is left unfilled differs.
    Bytes buffer(size, std::byte{0xee});
    buffer.resize(wait_for(file.read(offset, buffer)));
    contents = contents.subspan(std::min(offset, contents.size()));
    const Bytes expected(std::from_range, contents.first(std::min(size, contents.size())));
    if (buffer == expected) return testing::AssertionSuccess();
    return testing::AssertionFailure()
           << std::format("a read of {} bytes at {} returned {} of {}, and differs at index {}",
                          size, offset, buffer.size(), expected.size(),
                          std::ranges::mismatch(buffer, expected).in1 - buffer.begin());
  }

  static Error read_error(File& file) {
    Bytes buffer(mib);
    return file.read(0, buffer).wait().error_or(Error{.message = "the read succeeded"});
  }

  template <class T>
  static std::future<Result<T>> start(Operation<T> operation) {
    std::promise<Result<T>> promise;
    auto future = promise.get_future();
    std::move(operation).start([promise = std::move(promise)](Result<T> result) mutable {
      promise.set_value(std::move(result));
    });
    return future;
  }

  void inject_fault(const memfs::Fault& fault) { wait_for(cluster.inject_fault(fault)); }
  [[nodiscard]] bool wait_for_fault() {
    return wait_for_report([](const memfs::Report& report) { return report.fault_count > 0; });
  }

 private:
  std::uint64_t seed_ = 0;
};

}  // namespace ulnet::fs
