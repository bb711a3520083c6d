// The functions that appear in stacks, classified by their role in a report.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace ulnet::triage {

enum class FunctionRole : std::uint8_t {
  regular,
  /// The outermost function of a stack.
  bottom,
  /// Prints a stack or halts the machine.
  stack_dump,
  /// Runs in an interrupt or fault handler to report on the interrupted code.
  reporter,
  /// The entry point of an interrupt or fault.
  entry,
  scheduler,
  /// Non-blocking lock code, the timer tick or a system library.
  infrastructure,
  /// Spins or halts. Treated as `infrastructure` when called by a lock function, and otherwise as
  /// `regular`.
  delay,
  // The remaining roles acquire a lock.
  spin,
  queued,
  rwlock,
  mutex,
  rwsem,
  semaphore,
};

struct Function {
  std::string name;
  /// The kernel module or, for a ulnet thread, the source line.
  std::string origin;
  FunctionRole role = FunctionRole::regular;
};

/// Interns one Function per name.
class FunctionTable {
 public:
  FunctionTable();
  FunctionTable(FunctionTable&&) noexcept;
  FunctionTable& operator=(FunctionTable&&) noexcept;
  ~FunctionTable();

  /// Strips a leading dot and a suffix such as `.isra.3` from `symbol`.
  const Function& intern_kernel_function(std::string_view symbol, std::string_view module);
  const Function& intern_user_function(std::string_view name, std::string_view file,
                                       std::string_view source);
  [[nodiscard]] std::size_t get_used_bytes() const { return used_bytes_; }

 private:
  struct Storage;
  std::unique_ptr<Storage> storage_;
  std::size_t used_bytes_ = 0;
};

}  // namespace ulnet::triage
