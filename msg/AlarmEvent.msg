# One change to one alarm.

std_msgs/Header header  # stamp of the frame that caused it, or else the node's time
string event            # raised, confirmed, returned, acknowledged, shelved, ...
Alarm alarm             # as it is after the change
bool stored             # true when the change was on disk before this message was sent
