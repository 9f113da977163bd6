cmake_minimum_required(VERSION 3.20)
project(manyfit VERSION 0.2.0 LANGUAGES NONE)

option(MANYFIT_REQUIRE_C "Fail, rather than leave the library out, without GCC or Clang" ON)
option(MANYFIT_WERROR "Treat warnings as errors" OFF)
option(MANYFIT_TESTS "Build the C tests, for ctest" OFF)
set(MANYFIT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(CheckLanguage)
check_language(C)
if(CMAKE_C_COMPILER)
  enable_language(C)
endif()
if(NOT CMAKE_C_COMPILER_ID MATCHES "GNU|Clang" OR MSVC)
  if(MANYFIT_REQUIRE_C)
    message(FATAL_ERROR "libmanyfit needs GCC or Clang, for their vector types")
  endif()
  return()
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -ffp-contract=fast -fno-math-errno
                    $<$<BOOL:${MANYFIT_WERROR}>:-Werror>)
if(MANYFIT_SANITIZE)
  add_compile_options(-fsanitize=${MANYFIT_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${MANYFIT_SANITIZE})
endif()
include_directories(. include)

# A file's place and name decide how often it is compiled:
#   core/*.c, */*entry.c   once, with baseline flags: argument checks and dispatch
#   any other              once for each instruction set, in float64
#   those in sources_f32   in float32 as well
file(GLOB once CONFIGURE_DEPENDS core/*.c */*entry.c)
file(GLOB sources_f64 CONFIGURE_DEPENDS */*.c)
file(GLOB sources_f32 CONFIGURE_DEPENDS dense/*.c network/*.c scoring/order.c scoring/sort.c)
list(FILTER sources_f64 EXCLUDE REGEX "/(core|tests)/[^/]*$|entry\\.c$")
list(FILTER sources_f32 EXCLUDE REGEX "entry\\.c$")

# The compiler knows its target. CMAKE_SYSTEM_PROCESSOR names the host under `-arch` or `-m32`.
if(CMAKE_OSX_ARCHITECTURES MATCHES ";")
  message(FATAL_ERROR "Build libmanyfit for one processor at a time")
endif()
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ stddef.h MANYFIT_X86_64)
set(isas baseline)
if(MANYFIT_X86_64)
  list(APPEND isas avx2 avx512)
  set(flags_avx2 -mavx2 -mfma)
  set(flags_avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma -mprefer-vector-width=512)
  if(WIN32 AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
    # On Windows, GCC does not align the stack for AVX, yet spills to it with aligned moves.
    add_compile_options(-Wa,-muse-unaligned-vector-move)
  endif()
endif()

add_library(manyfit SHARED ${once})
target_compile_definitions(manyfit PRIVATE MF_VERSION="${PROJECT_VERSION}")
if(NOT WIN32)
  target_link_libraries(manyfit PRIVATE m)
elseif(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  # Python does not look on the PATH for the libraries that a DLL needs.
  target_link_options(manyfit PRIVATE -static)
endif()
set_target_properties(manyfit PROPERTIES PREFIX lib WINDOWS_EXPORT_ALL_SYMBOLS ON)
add_library(manyfit::manyfit ALIAS manyfit)
target_include_directories(manyfit INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
foreach(isa IN LISTS isas)
  foreach(bits 64 32)
    set(variant ${isa}_f${bits})
    add_library(${variant} OBJECT ${sources_f${bits}})
    target_compile_definitions(${variant} PRIVATE MF_ISA=${isa} MF_REAL_BITS=${bits})
    target_compile_options(${variant} PRIVATE ${flags_${isa}})
    target_link_libraries(manyfit PRIVATE ${variant})
  endforeach()
endforeach()

if(MANYFIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(SKBUILD)
  # A wheel cannot hold symbolic links, so its copy has no version in its name.
  install(TARGETS manyfit DESTINATION manyfit_kernels/lib)
  set(header ${PROJECT_SOURCE_DIR}/include/manyfit.h)
  set(declarations ${PROJECT_BINARY_DIR}/declarations.cffi)
  add_custom_target(declarations ALL VERBATIM COMMAND ${Python_EXECUTABLE}
                    ${PROJECT_SOURCE_DIR}/../kernels/write_declarations.py ${header} ${declarations})
  install(FILES ${header} ${declarations} DESTINATION manyfit_kernels/lib)
  return()
endif()

include(GNUInstallDirs)
# Before 1.0, a minor version may change the interface.
set_target_properties(manyfit PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
install(TARGETS manyfit EXPORT manyfit-config INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT manyfit-config NAMESPACE manyfit:: DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/manyfit)
install(FILES include/manyfit.h TYPE INCLUDE)

# Paths relative to the file itself stay right under `cmake --install --prefix`.
file(RELATIVE_PATH headers_from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(manyfit.pc.in manyfit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/manyfit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
