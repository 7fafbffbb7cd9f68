foreach(example demo build_by_calls run_object)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE kiln m)
endforeach()
