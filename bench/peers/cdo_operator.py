"""One operator of CDO. Arguments: OPERATOR CUBE OUTPUT"""

import os
import sys

os.execvp("cdo", ["cdo", "-s", "-P", str(len(os.sched_getaffinity(0))), *sys.argv[1:]])
