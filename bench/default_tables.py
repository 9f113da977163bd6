"""The real tables on which the networks' defaults were chosen, and others on which to report them.

All come from R packages, whose help pages credit those who collected them: AER (Kleiber and
Zeileis), boot (Canty and Ripley), carData (Fox, Weisberg and Price), caret and modeldata (Kuhn),
ipred (Peters and Hothorn), kernlab (Karatzoglou, Smola and Hornik), MASS (Venables and Ripley),
mclust (Fraley, Raftery and Scrucca), mlbench (Leisch and Dimitriadou, mostly from the UCI
repository), pscl (Jackman), rpart and survival (Therneau), and TH.data (Hothorn).
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from r_data import read_data_set

Labelled = tuple[NDArray[np.float64], NDArray[Any]]

MOST_ROWS = 600  # a larger table is sampled
LEAST_CLASS = 5  # the rows of a smaller class are left out, since some folds would lack it


class Source(NamedTuple):
    package: str
    name: str
    target: str
    left_out: str = ""  # columns that identify a row, or give its target away


CLASSES = {
    "tuning": [
        Source("mlbench", "Sonar", "Class"),
        Source("mlbench", "Vehicle", "Class"),
        Source("mlbench", "LetterRecognition", "lettr"),
        Source("mlbench", "HouseVotes84", "Class"),
        Source("mlbench", "Shuttle", "Class"),
        Source("MASS", "crabs", "sex", "index"),
        Source("MASS", "birthwt", "low", "bwt"),
        Source("MASS", "survey", "Sex"),
        Source("boot", "urine", "r"),
        Source("rpart", "kyphosis", "Kyphosis"),
        Source("survival", "pbc", "status", "id time"),
        Source("TH.data", "wpbc", "status", "time"),
        Source("carData", "Mroz", "lfp"),
        Source("carData", "Womenlf", "partic"),
        Source("carData", "Cowles", "volunteer"),
        Source("carData", "BEPS", "vote"),
        Source("AER", "HMDA", "deny"),
        Source("AER", "CPS1985", "occupation"),
        Source("AER", "HousePrices", "aircon"),
        Source("modeldata", "parabolic", "class"),
        Source("modeldata", "mlc_churn", "churn", "state"),
        Source("modeldata", "credit_data", "Status"),
        Source("modeldata", "oils", "class"),
        Source("mclust", "thyroid", "Diagnosis"),
    ],
    "reporting": [
        Source("mlbench", "Ionosphere", "Class"),
        Source("mlbench", "Vowel", "Class", "V1"),
        Source("mlbench", "Satellite", "classes"),
        Source("mlbench", "Zoo", "type"),
        Source("kernlab", "spam", "type"),
        Source("MASS", "biopsy", "class", "ID"),
        Source("MASS", "Melanoma", "status", "time"),
        Source("rpart", "stagec", "pgstat", "pgtime"),
        Source("TH.data", "GBSG2", "cens", "time"),
        Source("TH.data", "GlaucomaM", "Class"),
        Source("carData", "Wells", "switch"),
        Source("carData", "Chile", "vote"),
        Source("carData", "Salaries", "rank"),
        Source("AER", "SwissLabor", "participation"),
        Source("AER", "PSID1982", "union"),
        Source("caret", "GermanCredit", "Class"),
        Source("modeldata", "penguins", "sex"),
        Source("modeldata", "hpc_data", "class"),
        Source("modeldata", "scat", "Species", "Month"),
        Source("mclust", "diabetes", "class"),
        Source("ipred", "dystrophy", "Class", "OBS HospID"),
        Source("pscl", "vote92", "vote"),
    ],
}
NUMBERS = {
    "tuning": [
        Source("MASS", "Boston", "medv"),
        Source("MASS", "UScrime", "y"),
        Source("MASS", "birthwt", "bwt", "low"),
        Source("mlbench", "Servo", "Class"),
        Source("carData", "Prestige", "prestige", "census"),
        Source("AER", "CPS1985", "wage"),
        Source("AER", "HousePrices", "price"),
        Source("modeldata", "biomass", "HHV", "sample dataset"),
    ],
    "reporting": [
        Source("modeldata", "concrete", "compressive_strength"),
        Source("mlbench", "Ozone", "V4", "V1 V2 V3"),
        Source("TH.data", "bodyfat", "DEXfat"),
        Source("carData", "Salaries", "salary"),
        Source("AER", "CASchools", "math", "district school county read"),
        Source("AER", "Affairs", "affairs"),
    ],
}


def read(root: Path, source: Source, *, classes: bool) -> Labelled:
    """Categories become indicator columns, and a missing number its column's median."""
    frame = read_data_set(root, source.package, source.name).dropna(subset=source.target)
    frame = frame.drop(columns=source.left_out.split())
    frame = frame.sample(min(len(frame), MOST_ROWS), random_state=0)
    if classes:
        labels = frame[source.target].astype(str)
        frame = frame[labels.map(labels.value_counts()) >= LEAST_CLASS]
    y = frame.pop(source.target).to_numpy(str if classes else float)
    features = pd.get_dummies(frame, drop_first=True, dtype=float).astype(float)
    return features.fillna(features.median()).loc[:, features.nunique() > 1].to_numpy(), y
