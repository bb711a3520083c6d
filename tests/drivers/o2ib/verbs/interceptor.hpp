// Intercepts calls to rdma-core, so that a test can observe them or emulate another device.
#pragma once

#include <dlfcn.h>

#include <functional>
#include <mutex>
#include <utility>

namespace ulnet::test {

/// While an instance exists, `hook` receives the calls to `function`, serialized, with the real
/// function and the arguments. The test program must define `function` as a call to call().
template <auto function>
class Interceptor;

template <class Return, class... Arguments, Return (*function)(Arguments...)>
class Interceptor<function> {
 public:
  using Real = Return (*)(Arguments...);
  using Hook = std::function<Return(Real, Arguments...)>;

  explicit Interceptor(Hook hook) { install_hook(std::move(hook)); }
  ~Interceptor() { install_hook(nullptr); }

  static Return call(const char* name, Arguments... arguments) {
    static const auto real = reinterpret_cast<Real>(dlsym(RTLD_NEXT, name));
    const std::lock_guard lock(mutex_);
    return hook_ ? hook_(real, arguments...) : real(arguments...);
  }

 private:
  static void install_hook(Hook hook) {
    const std::lock_guard lock(mutex_);
    hook_ = std::move(hook);
  }

  // NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
  static inline std::mutex mutex_;
  static inline Hook hook_;
  // NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)
};

}  // namespace ulnet::test
