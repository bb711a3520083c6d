// Copies the contents of regular files.
#pragma once

#include "base/semaphore.hpp"
#include "copy/item.hpp"
#include "copy/reader.hpp"

namespace ulnet::copy {

class DataCopier {
 public:
  explicit DataCopier(const Environment& environment);

  /// Creates the file of `request` from `file`, which had `attributes` before the first read. Sets
  /// the request's `file_id`. Returns false after an error, which it reports.
  Task<bool> copy(const Item& item, fs::File& file, const fs::Attributes& attributes,
                  CreateFile request);

 private:
  struct Transfer {
    const Item& item;
    fs::File& file;
    const fs::Attributes& attributes;
    std::uint64_t file_id = 0;
    bool has_failed = false;
  };

  struct Extent {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
  };

  Task<bool> copy_whole(Transfer& transfer, CreateFile request);
  Task<bool> copy_in_chunks(Transfer& transfer, CreateFile request);
  /// Returns the next range at or after `offset` that may have data. It is empty at the end.
  Task<Extent> find_data(const Transfer& transfer, std::uint64_t offset);
  Task<> write_chunk(Transfer& transfer, Extent chunk, Result<std::span<const std::byte>> data);

  // These return false after an error. They report only the first one of a transfer.
  Task<bool> check_read(Transfer& transfer, Result<std::size_t> count, std::size_t expected_count);
  Task<bool> check_unchanged(Transfer& transfer);
  Task<> report_change(const Transfer& transfer);

  [[nodiscard]] bool should_continue(const Transfer& transfer) const {
    return !transfer.has_failed && !stop_.stop_requested();
  }

  const Environment& environment_;
  std::stop_token stop_;
  Reporter reporter_;
  ReadBudget budget_;
  /// Limits the files that the destination keeps open.
  base::Semaphore open_file_slots_;
  std::uint64_t next_file_id_ = 0;
};

}  // namespace ulnet::copy
