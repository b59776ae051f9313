# Where an object is. With gps, a point is longitude and latitude in degrees and altitude in metres, and
# the axes are east, north and up. Otherwise both are those of frame_id. NaN is unknown.

string TRIANGULATED=triangulated  # position is the object's
string BEARING=bearing            # only the camera's position and the bearing from it are known
string CAMERA=camera              # only the camera's position is known

string method           # one of the constants above
bool gps
string frame_id         # empty with gps
float64[3] position     # of the object
float64[9] covariance   # of position, row-major, in square metres
float64[3] camera       # of the camera, never of the object
float32 azimuth_deg     # from camera to the object, clockwise from north or +y
float32 elevation_deg   # up from the horizon
