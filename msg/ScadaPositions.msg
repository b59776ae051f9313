# What SCADA reports for some or all assets. Repeat it: a position goes stale after scada_stale_s.

std_msgs/Header header  # when SCADA last knew these positions to be true
ScadaPosition[] positions
