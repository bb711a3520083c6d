// The calls that read an MGS's configuration, over any kind of connection.
#pragma once

#include <cstddef>
#include <span>
#include <ulnet/task.hpp>

#include "base/immovable.hpp"
#include "lustre/wire/mgs.hpp"

namespace ulnet::lustre {

/// Calls may overlap.
class MgsSession : public base::Polymorphic {
 public:
  struct NidTablePart {
    mgs::NidTableReply reply;
    std::size_t size_bytes = 0;
  };

  /// What the MGS accepted at CONNECT.
  [[nodiscard]] virtual const rpc::Features& get_features() const = 0;
  virtual Task<Result<mgs::LogCursor>> open_log(mgs::OpenLog request) = 0;
  virtual Task<Result<mgs::LogHeader>> read_log_header(mgs::LogCursor cursor) = 0;
  virtual Task<Result<mgs::LogBlock>> read_log_block(mgs::LogCursor cursor) = 0;
  virtual Task<Result<NidTablePart>> read_nid_table(mgs::NidTableRequest request,
                                                    std::span<std::byte> table) = 0;
};

}  // namespace ulnet::lustre
