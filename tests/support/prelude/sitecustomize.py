"""On PYTHONPATH, this runs the files that PRELUDE names in a process and in all its children, such as workers."""

import os
import runpy

kept = [runpy.run_path(path) for path in os.environ["PRELUDE"].split(":")]
