"""Remake docs/comparison.png from the first example of docs/reports.md."""

import os
import re
from pathlib import Path

os.chdir(Path(__file__).parent)
exec(re.findall(r"```python\n(.*?)```", Path("reports.md").read_text("utf-8"), re.DOTALL)[0])
