#pragma once

namespace ulnet::runtime {

/// A member function bound to its object, in two pointers: `Delegate::bind<&Link::connect>(this)`.
class Delegate {
 public:
  template <auto method, class T>
  static Delegate bind(T* object) {
    return Delegate([](void* self) { (static_cast<T*>(self)->*method)(); }, object);
  }

  void operator()() const { function_(object_); }

 private:
  Delegate(void (*function)(void*), void* object) : function_(function), object_(object) {}

  void (*function_)(void*);
  void* object_;
};

}  // namespace ulnet::runtime
