cmake_minimum_required(VERSION 3.16)
project(grid_perception)

set(message_packages action_msgs builtin_interfaces geometry_msgs sensor_msgs std_msgs vision_msgs)
foreach(package ament_cmake ament_cmake_python rosidl_default_generators ${message_packages})
  find_package(${package} REQUIRED)
endforeach()

file(GLOB interfaces RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS msg/*.msg srv/*.srv action/*.action)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces} DEPENDENCIES ${message_packages})

# The generator has called ament_python_install_package for this name, and it can be called only once.
set(python_package ${PYTHON_INSTALL_DIR}/${PROJECT_NAME})
install(DIRECTORY ${PROJECT_NAME}/ DESTINATION ${python_package} PATTERN __pycache__ EXCLUDE PATTERN *.pyc EXCLUDE)
install(DIRECTORY config msg DESTINATION ${python_package})
install(FILES package.xml DESTINATION ${python_package})
install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME})

# CMake does not install pip's entry points, so each executable is generated from a template.
function(install_executable name module arguments)
  configure_file(cmake/executable.py.in executables/${name} @ONLY)
  install(PROGRAMS ${PROJECT_BINARY_DIR}/executables/${name} DESTINATION lib/${PROJECT_NAME})
endfunction()

foreach(name switch_detector component_detector strand_detector safety_detector detectors alarm_node patrol bag_player
    console gateway)
  install_executable(${name} nodes.__main__ "[\"${name}\", *sys.argv[1:]]")
endforeach()
install_executable(grid-perception cli "")
install(PROGRAMS ${PROJECT_BINARY_DIR}/executables/grid-perception DESTINATION bin)

if(BUILD_TESTING)
  find_package(ament_cmake_pytest REQUIRED)
  ament_add_pytest_test(nodes test/nodes TIMEOUT 1800)
endif()

ament_export_dependencies(rosidl_default_runtime)
ament_package()
