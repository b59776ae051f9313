# The gateway's heartbeat, once a second. Silence, or a fault, raises input_stale.

string[] links   # the configured ones of journal, mqtt, rtu and server
string[] faults  # for each link, why it is down; empty when it is not
