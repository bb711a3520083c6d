// An open regular file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <ulnet/fs/attributes.hpp>
#include <ulnet/fs/context.hpp>
#include <ulnet/fs/operation.hpp>

namespace ulnet::fs {

class OpenFile;

struct OpenOptions {
  /// The data is read once: it goes straight into the caller's buffers, with no cache or
  /// read-ahead, at any offset and size. For speed, keep several large reads in flight.
  bool direct = false;
};

enum class SeekTarget : std::uint8_t { data, hole };

/// Any thread may use it, and calls may overlap. They have the identity of the opener.
class File {
 public:
  explicit File(std::shared_ptr<OpenFile> open_file);
  File(File&&) noexcept = default;
  File& operator=(File&& other) noexcept {
    std::swap(open_file_, other.open_file_);
    return *this;
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  /// Closes the file in the background, after the calls in progress.
  ~File();

  [[nodiscard]] const Fid& get_fid() const;

  /// Returns the number of bytes read, which is less than the size of `buffer` only at the end of
  /// the file. `buffer` must stay valid until the call completes.
  Operation<std::size_t> read(std::uint64_t offset, std::span<std::byte> buffer,
                              std::stop_token stop = {});

  /// Like lseek() with SEEK_DATA or SEEK_HOLE. Fails with ENXIO at or past the end of the file.
  Operation<std::uint64_t> seek(std::uint64_t offset, SeekTarget target, std::stop_token stop = {});

  Operation<Attributes> stat(AttributeMask mask = AttributeMask::all, std::stop_token stop = {});

  /// Waits for the calls in progress, and for the server's reply. Later calls fail with EBADF.
  Operation<void> close();

 private:
  std::shared_ptr<OpenFile> open_file_;
};

}  // namespace ulnet::fs
