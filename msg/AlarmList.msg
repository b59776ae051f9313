# Every alarm that is not normal, most urgent first. A flood is one entry.

std_msgs/Header header
Alarm[] alarms
