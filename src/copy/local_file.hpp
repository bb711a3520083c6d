// A local file that is being written.
//
// The data goes to a temporary file, which has no name where the file system supports O_TMPFILE.
// cp overwrites an existing file, and so keeps its owner, permissions, xattrs and hard links. Here
// the temporary file inherits those and is renamed. Only if it cannot is the existing file
// overwritten, from the temporary one, after all of the data has arrived.
#pragma once

#include <memory>
#include <stop_token>

#include "copy/destination.hpp"
#include "copy/local_tree.hpp"

namespace ulnet::copy {

/// Destroying it before commit() leaves nothing behind, except in a device or a FIFO.
class LocalFile : public base::Polymorphic {
 public:
  /// `stop` interrupts the waits for a device or a FIFO.
  static LocalResult<std::unique_ptr<LocalFile>> create(LocalTree& tree, const CreateFile& request,
                                                        const Policy& policy,
                                                        const std::stop_token& stop);

  virtual LocalResult<> write(std::uint64_t offset, std::span<const std::byte> data) = 0;
  /// After an error in preserving attributes, the file has its final name nevertheless.
  virtual LocalResult<> commit(std::uint64_t size_bytes) = 0;
};

}  // namespace ulnet::copy
