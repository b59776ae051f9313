# The position of one switch, as read from one frame.

# IEC 61850 double-point values.
uint8 INTERMEDIATE=0
uint8 OFF=1
uint8 ON=2
uint8 BAD=3

# Validity of double_point. Zero is invalid, so that an unfilled message claims nothing.
# These are not the numbers of libiec61850 (GOOD 0, INVALID 2), nor IEC 60870-5-104 quality bits:
# a gateway must map them by name.
uint8 INVALID=0
uint8 QUESTIONABLE=1
uint8 GOOD=2

string track             # the id of its Detection2D
string asset             # its name in the site file; empty when it has none
float32 angle_deg        # on the face plate, counter-clockwise from +x; NaN when unreadable
float32 uncertainty_deg  # NaN when unreadable
string position          # a named position, "intermediate", "uncertain", "unreadable" or "positions unknown"
float32 throw_fraction   # 0 at off (or the first position), 1 at on (or the last); NaN when unknown
uint8 double_point 3     # OFF and ON need positions named off and on, or open and closed
uint8 validity 0
string expected          # from SCADA, or else the site file; empty when there is none
string verification      # "agrees", "disagrees", "cannot verify", or empty with nothing to compare
