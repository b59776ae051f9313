# Where the robot was: on a map, or on the globe.

bool gps
string frame_id   # empty for the map frame and GPS; otherwise a frame such as odom
float64 x         # metres; longitude in degrees when gps is true
float64 y         # metres; latitude in degrees when gps is true
float64 yaw_deg   # counter-clockwise from +x; NaN when unknown
