# Every switch in one frame.

std_msgs/Header header  # the source image's
SwitchState[] switches
