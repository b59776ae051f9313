string asset     # its name in the site file
string position  # one of the asset's positions, or "intermediate"; anything else, such as "", raises input_stale
