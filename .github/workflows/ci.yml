name: CI
on: [push, pull_request]
permissions:
  contents: read

jobs:
  without-ros:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.8
            3.14
      - run: .ci/run

  # A plain colcon build, where the launch_pytest tests run.
  stock-ros:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy]
    container:
      image: ros:${{ matrix.distro }}-ros-base
      options: --shm-size 1g
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          path: src/grid_perception
      - name: Install the dependencies
        run: |
          apt-get update
          apt-get install --yes python3-venv
          rosdep update --rosdistro "$ROS_DISTRO"
          rosdep install --from-paths src --ignore-src --default-yes
          python3 -m venv --system-site-packages /opt/venv
          cd src/grid_perception/requirements
          /opt/venv/bin/pip install --constraint constraints.txt -r runtime.txt -r test.txt onnx
      - name: Build and test
        run: |
          source "/opt/ros/$ROS_DISTRO/setup.bash"
          source /opt/venv/bin/activate
          colcon build --cmake-args -DPython3_EXECUTABLE=/opt/venv/bin/python
          colcon test --event-handlers console_direct+ --return-code-on-test-failure
