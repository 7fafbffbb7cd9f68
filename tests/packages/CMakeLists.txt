# test_packages.py builds it against installed copies. Here it gets the project's warnings and lint.
add_library(package_consumer OBJECT consumer.c)
target_link_libraries(package_consumer PRIVATE kiln)
