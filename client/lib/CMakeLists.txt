if(NOT TARGET kiln_connection)
  return()
endif()
find_package(Threads REQUIRED)
find_library(PTHREADPOOL_LIBRARY pthreadpool REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(kiln_objects OBJECT ${sources})
target_include_directories(kiln_objects PRIVATE ../include)
target_link_libraries(kiln_objects PRIVATE kiln_proto)

add_library(kiln SHARED $<TARGET_OBJECTS:kiln_objects>)
add_library(kiln_static STATIC $<TARGET_OBJECTS:kiln_objects>)
foreach(library kiln kiln_static)
  target_include_directories(
    ${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/client/include>
                      $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/proto/include>)
  target_link_libraries(${library} PRIVATE kiln_connection kiln_proto ${PTHREADPOOL_LIBRARY}
                                           Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
set_target_properties(kiln PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

# now: libtorch exports pthreadpool's symbols too, and all of them must come from one library.
# nodelete: the pool's threads and the workspaces' destructor outlive a dlclose.
set(loading LINKER:-z,now LINKER:-z,nodelete)
target_link_options(kiln PRIVATE ${loading} LINKER:--exclude-libs,ALL)
target_link_options(kiln_static INTERFACE ${loading})
