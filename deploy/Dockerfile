# For a Jetson AGX Xavier with JetPack 5.1. NOT TESTED: it has been neither built nor run.
#   docker build --file deploy/Dockerfile --tag grid_perception .
# The base image has TensorRT 8.5 and Humble built from source, with vision_msgs.
FROM dustynv/ros:humble-ros-base-l4t-r35.4.1
SHELL ["/bin/bash", "-c"]

# The base image selects Cyclone DDS, whose services do not answer a base station on ROS's default, Fast DDS.
ENV RMW_IMPLEMENTATION=rmw_fastrtps_cpp

# The base image links cv2 to its own OpenCV 4.5, which would load instead of the one that pip installs.
COPY requirements/runtime.txt /tmp/
RUN find /usr/local/lib/python3.8/dist-packages -maxdepth 1 -name cv2 -type l -delete \
    && python3 -m pip install --no-cache-dir --upgrade pip \
    && python3 -m pip install --no-cache-dir --ignore-installed --requirement /tmp/runtime.txt "cuda-python<12"
RUN source /opt/ros/humble/install/setup.bash \
    && python3 -c "import cv2; assert (cv2.getVersionMajor(), cv2.getVersionMinor()) >= (4, 11), cv2.__file__" \
    && python3 -c "import rclpy; assert rclpy.get_rmw_implementation_identifier() == '$RMW_IMPLEMENTATION'"

COPY . /opt/grid_perception/src/grid_perception
WORKDIR /opt/grid_perception
RUN source /opt/ros/humble/install/setup.bash \
    && colcon build --cmake-args -DBUILD_TESTING=OFF \
    && rm -r build log src

# The journal and the TensorRT engines must outlive the container.
ENV XDG_DATA_HOME=/data XDG_CACHE_HOME=/data/cache
VOLUME /data
ENTRYPOINT ["/bin/bash", "-c", "source /opt/grid_perception/install/setup.bash && exec grid-perception \"$@\"", "--"]
CMD ["run", "xavier_drone"]
