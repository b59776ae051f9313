# One switch's geometry. Angles run counter-clockwise from +x as displayed; NaN is unreadable.

string kind              # "handle" (a quarter turn) or "selector"
float32 plate_angle_deg  # on the face plate, free of perspective and camera roll
float32 image_angle_deg  # in the picture
float32 uncertainty_deg  # of the plate angle
bool directed            # true: the angles give the pointing end, 0 to 360; false: an axis, 0 to 180
float32[8] plate_corners # x and y in source pixels, clockwise from the top left
