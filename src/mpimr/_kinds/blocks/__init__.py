"""Jobs over an array by the names of its axes: functions of blocks, and statistics of groups."""
