# One alarm about one object, or a flood of alarms of one kind.

# The states of ISA-18.2.
string NORMAL=normal
string UNACKNOWLEDGED=unacknowledged
string ACKNOWLEDGED=acknowledged
string RETURNED_UNACKNOWLEDGED=returned_unacknowledged
string SHELVED=shelved
string OUT_OF_SERVICE=out_of_service
string SUPPRESSED=suppressed    # an operator has rejected it as a false alarm

string id                       # what ~/acknowledge and ~/shelve take
string kind                     # switch_not_thrown, no_helmet, camera_blind, ...
string state                    # one of the constants above
string priority                 # high, medium or low
bool active                     # false once the object has been seen back to normal
bool confirmed                  # false while a defect has been seen in too few frames
string message
string asset                    # its name in the site file; empty when it has none
string station                  # empty when the object has no asset name
string group                    # id of the flood that stands for it in the list; empty when none
uint32 count                    # objects that this entry stands for
string possible_repeat_of       # id of an earlier alarm that may be about the same object; empty when none
string merged_into              # id of the alarm that it was verified to repeat; empty when none
string verdict                  # an operator's: "confirmed" or "rejected"; empty when none

builtin_interfaces/Time raised  # stamp of the frame that raised it
string camera
string model_hash
float32 score
float32[4] box                  # x1, y1, x2, y2 in source pixels; NaN when there is no object
RobotPose[] pose                # at the frame's time; empty when it was unknown
Location[] location             # of the object; empty when the camera's position was unknown
Placement[] placement           # empty when no tower or span of the site file is near

string user                     # who last acknowledged, shelved or closed it; empty when nobody has
builtin_interfaces/Time user_time      # when they did, on the wall clock
string note                            # the reason that they gave
builtin_interfaces/Time shelved_until  # on the wall clock; only meaningful when SHELVED
