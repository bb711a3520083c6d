# Functions that define the project's targets.

# Adds each source file in the given directories, except a main.cpp, to `target`. A directory is one
# translation unit, so that its templates are instantiated once.
function(ulnet_add_sources target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${ULNET_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  # In a unity build GCC takes source files for headers, where that warning would apply.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  foreach(directory IN LISTS ARGN)
    file(GLOB sources CONFIGURE_DEPENDS ${directory}/*.cpp)
    list(FILTER sources EXCLUDE REGEX /main.cpp$)
    target_sources(${target} PRIVATE ${sources})
    string(MAKE_C_IDENTIFIER ${directory} group)
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# Gives `target` the internal headers and the shared precompiled header.
function(ulnet_use_internal_headers target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src
                             ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${target} PRIVATE Boost::headers)
  target_precompile_headers(${target} REUSE_FROM ulnet-objects)
endfunction()

# An installed library, static and shared, from the one compilation in the target `objects`.
function(ulnet_add_public_library name objects)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "STATIC;SHARED" "LINK")
  foreach(type IN ITEMS STATIC SHARED)
    string(TOLOWER ${name}-${type} target)
    add_library(${target} ${type} $<TARGET_OBJECTS:${objects}>)
    add_library(ulnet::${arg_${type}} ALIAS ${target})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} EXPORT_NAME ${arg_${type}})
    target_compile_features(${target} PUBLIC cxx_std_23)
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${target} PUBLIC Threads::Threads PRIVATE ${arg_LINK})
  endforeach()
  # The ABI may change with each minor version.
  set_target_properties(${name}-shared PROPERTIES VERSION ${PROJECT_VERSION} INSTALL_RPATH $ORIGIN
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  target_link_options(${name}-shared PRIVATE LINKER:-Bsymbolic-functions)
endfunction()

# A static library that only the project's programs and tests link.
function(ulnet_add_internal_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "DIRECTORIES;PUBLIC;PRIVATE")
  add_library(${name} STATIC)
  ulnet_add_sources(${name} ${arg_DIRECTORIES})
  ulnet_use_internal_headers(${name})
  target_include_directories(${name} INTERFACE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${name} PRIVATE ULNET_VERSION="${PROJECT_VERSION}")
  target_link_libraries(${name} PUBLIC ulnet::ulnet ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# An installed program. It contains GCC's runtime, so that it runs where libstdc++ is older than the
# compiler, and hides that copy from the shared libraries that use the system's.
function(ulnet_add_program name)
  add_executable(${name} ${ARGN})
  if(NOT ULNET_SANITIZED)
    target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)
  endif()
endfunction()
