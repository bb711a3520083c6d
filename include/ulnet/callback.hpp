// A move-only function wrapper with more inline storage than std::move_only_function.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

namespace ulnet {

template <class Signature, std::size_t Pointers = 6>
class Callback;

/// Holds any callable. A callable no larger than `Pointers` pointers is stored inline, without
/// allocation.
template <class R, class... Args, std::size_t Pointers>
class Callback<R(Args...), Pointers> {
 public:
  Callback() = default;

  template <class F>
    requires(!std::same_as<F, Callback> && std::is_invocable_r_v<R, F&, Args...>)
  Callback(F function) {  // NOLINT(google-explicit-constructor)
    if constexpr (sizeof(F) <= sizeof(Storage) && alignof(F) <= alignof(void*)) {
      store(std::move(function));
    } else {
      store([boxed = std::make_unique<F>(std::move(function))](Args&&... args) -> R {
        return std::invoke(*boxed, std::forward<Args>(args)...);
      });
    }
  }

  Callback(Callback&& other) noexcept { move_from(other); }
  Callback& operator=(Callback&& other) noexcept {
    if (this != &other) {
      reset();
      move_from(other);
    }
    return *this;
  }
  Callback(const Callback&) = delete;
  Callback& operator=(const Callback&) = delete;
  ~Callback() { reset(); }

  explicit operator bool() const { return invoke_ != nullptr; }
  R operator()(Args... args) { return invoke_(storage_, std::forward<Args>(args)...); }

  void reset() {
    invoke_ = nullptr;
    if (relocate_ != nullptr) std::exchange(relocate_, nullptr)(storage_, nullptr);
  }

 private:
  using Storage = std::array<void*, Pointers>;

  template <class F>
  static F& get_callable(Storage& storage) {
    return *std::launder(reinterpret_cast<F*>(&storage));
  }

  template <class F>
  void store(F function) {
    new (&storage_) F(std::move(function));
    invoke_ = [](Storage& storage, Args&&... args) -> R {
      return static_cast<R>(std::invoke(get_callable<F>(storage), std::forward<Args>(args)...));
    };
    if constexpr (!std::is_trivially_copyable_v<F>) {
      relocate_ = [](Storage& source, Storage* target) {
        if (target != nullptr) new (target) F(std::move(get_callable<F>(source)));
        get_callable<F>(source).~F();
      };
    }
  }

  void move_from(Callback& other) {
    invoke_ = std::exchange(other.invoke_, nullptr);
    relocate_ = std::exchange(other.relocate_, nullptr);
    if (relocate_ != nullptr) {
      relocate_(other.storage_, &storage_);
    } else {
      __builtin_memcpy(&storage_, &other.storage_, sizeof storage_);
    }
  }

  Storage storage_{};
  R (*invoke_)(Storage&, Args&&...) = nullptr;
  /// Moves the callable, or only destroys it if `target` is null. Null if it is trivially copyable.
  void (*relocate_)(Storage& source, Storage* target) = nullptr;
};

}  // namespace ulnet
