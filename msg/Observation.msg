# All that passes from a detector to the alarm side: one for each frame inspected, and one
# a second while there is none to inspect.

# Only under SIGHT_CLEAR does an empty result mean an empty scene.
string SIGHT_CLEAR="clear"
string SIGHT_DARK="dark"
string SIGHT_WASHED_OUT="washed_out"
string SIGHT_FROZEN="frozen"
string SIGHT_BLURRED="blurred"
string SIGHT_OBSTRUCTED="obstructed"
string SIGHT_FOGGED="fogged"
string SIGHT_NOISE="noise"
# The rest carry no frame.
string SIGHT_NO_FRAMES="no_frames"          # the detector lives, but its camera sends nothing usable
string SIGHT_FAILED="failed"                # the detector raised an error
string SIGHT_NOT_INSPECTED="not_inspected"  # a photo was dropped, or a stretch of video skipped
string SIGHT_NO_PHOTOS="no_photos"          # the photo topic, given in camera, has no usable publisher

std_msgs/Header header  # the source image's; without a frame, the stamp is the time of the report
string task             # switch, component, strand or safety
string camera           # the source's topic
uint32 width            # of the source image, in pixels; 0 without a frame
uint32 height
uint16 rotation_deg     # clockwise, that made the source image upright; width, height, boxes and jpeg are upright
builtin_interfaces/Time received  # the detector's time at which the image arrived; zero if unknown
string model_hash
bool still              # a photo that is judged alone, not one of a video's frames;
                        # with SIGHT_NO_FRAMES, a heartbeat from a detector to which no frame is due
string sight            # one of SIGHT_*
string detail           # the cause, when sight is not clear

string[] class_names    # every class that this detector can report
vision_msgs/Detection2DArray detections
SwitchReading[] switches  # one for each detection from the switch detector; otherwise empty
uint8[] jpeg              # the frame, perhaps shrunk, with faces not yet hidden; empty on most frames
