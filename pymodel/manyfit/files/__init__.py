"""Tables as people save them: reading, an audit of every column, encoding, and safe CSV output."""

from manyfit.files.audit import Audit, Column
from manyfit.files.dataset import BUILT_IN, Dataset, read_table
from manyfit.files.encoder import TableEncoder
from manyfit.files.new_rows import NewRows, read_new_rows
from manyfit.files.options import Layout
from manyfit.files.sets import read_alike
from manyfit.files.writing import csv_text

__all__ = ["BUILT_IN", "Audit", "Column", "Dataset", "Layout", "NewRows", "TableEncoder"]
__all__ += ["csv_text", "read_alike", "read_new_rows", "read_table"]
