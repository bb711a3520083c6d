// libstdc++ has a compiled copy of std::format's implementation only for C++20. In C++23, each
// translation unit would spend about 3 s compiling its own. The precompiled headers include this
// file, so that it is compiled once for each library.
#pragma once

#include <format>

// The name is internal to libstdc++, so other releases take the slower default.
#if _GLIBCXX_RELEASE == 16
extern template std::format_context::iterator std::__format::__do_vformat_to<char, 1>(
    std::format_context::iterator, std::string_view, std::format_context&);
#endif
