# What an inspection found for one asset.

string NORMAL=normal
string ABNORMAL=abnormal
string UNVERIFIED=unverified  # seen, but its positions are unknown or its SCADA report is stale
string NOT_SEEN=not_seen

string asset
string result "not_seen"
string position      # as in SwitchState; empty when not seen
string verification  # as in SwitchState
string detail
