"""write_declarations.py HEADER OUTPUT: turn manyfit.h into Python that gives cffi its declarations.

The build runs this, since parsing the header at every start would take longer than a small job.
The output holds no sizes or offsets, so it is the same for every platform.
"""

import re
import sys
from pathlib import Path

from cffi import FFI

header, output = sys.argv[1:]
text = Path(header).read_text(encoding="utf-8")
interface = FFI()
interface.cdef(re.split(r"/\* (?:BEGIN|END) DECLARATIONS \*/", text)[1])
interface.set_source("declarations", None)
interface.emit_python_code(output)
