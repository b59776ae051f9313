# The tower or span of an object. It is approximate unless the object's Location is triangulated.

string line
string structure      # the tower or pole, or the span's nearer end
string[] span         # the span's two ends; empty at a structure
float32 along_span_m  # from span[0]; NaN at a structure
float32 height_m      # above the base of structure; NaN when unknown
