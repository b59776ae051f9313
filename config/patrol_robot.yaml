# Profile of a substation patrol robot. To customise it, copy it and pass the copy's path as the profile.
# It lists only overrides; the defaults are in docs/nodes.md and docs/alarm_node.md.
format_version: 1
detectors: [switch, safety]
