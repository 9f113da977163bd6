# The one list of public names. Type checkers and editors read it as it is, and lazy_loader reads it
# at run time, which needs the imports to be relative.

from . import files as files
from . import report as report
from .analyses.bootstrap_statistic import bootstrap_statistic as bootstrap_statistic
from .analyses.curves import CurveFits as CurveFits
from .analyses.curves import fit_curves as fit_curves
from .analyses.dominance import Dominance as Dominance
from .analyses.dominance import dominance as dominance
from .analyses.error_rates import error_rates as error_rates
from .analyses.error_rates import leave_one_out_proba as leave_one_out_proba
from .analyses.importance import importance as importance
from .analyses.network_refits import input_survival as input_survival
from .analyses.network_refits import split_losses as split_losses
from .analyses.scan import Scan as Scan
from .analyses.scan import scan as scan
from .analyses.stability import Stability as Stability
from .analyses.stability import stability as stability
from .evaluation import Bootstrap as Bootstrap
from .evaluation import Comparison as Comparison
from .evaluation import Counts as Counts
from .evaluation import Holdout as Holdout
from .evaluation import KFold as KFold
from .evaluation import LearningCurve as LearningCurve
from .evaluation import LeaveOneOut as LeaveOneOut
from .evaluation import NestedKFold as NestedKFold
from .evaluation import Normal as Normal
from .evaluation import Permutation as Permutation
from .evaluation import Result as Result
from .evaluation import Simulation as Simulation
from .evaluation import compare as compare
from .evaluation import evaluate as evaluate
from .evaluation import validate as validate
from .models.discriminant.equal_mean import AbsoluteDiscriminant as AbsoluteDiscriminant
from .models.discriminant.equal_mean import CommonMeanDiscriminant as CommonMeanDiscriminant
from .models.discriminant.equal_mean import (
    UniformCovarianceDiscriminant as UniformCovarianceDiscriminant,
)
from .models.discriminant.estimators import LinearDiscriminant as LinearDiscriminant
from .models.discriminant.estimators import QuadraticDiscriminant as QuadraticDiscriminant
from .models.discriminant.estimators import RegularizedDiscriminant as RegularizedDiscriminant
from .models.discriminant.inference import box_m as box_m
from .models.discriminant.inference import fisher_function as fisher_function
from .models.discriminant.inference import hotelling as hotelling
from .models.discriminant.inference import manova as manova
from .models.discriminant.regression import LinearRegressionClassifier as LinearRegressionClassifier
from .models.discriminant.stepwise import StepwiseSelector as StepwiseSelector
from .models.grids import Grid as Grid
from .models.hopfield import HopfieldMemory as HopfieldMemory
from .models.hybrid import HybridClassifier as HybridClassifier
from .models.linear import LinearRegressor as LinearRegressor
from .models.linear import LogisticClassifier as LogisticClassifier
from .models.linear import PLSClassifier as PLSClassifier
from .models.linear import PLSRegressor as PLSRegressor
from .models.neural import NeuralClassifier as NeuralClassifier
from .models.neural import NeuralRegressor as NeuralRegressor
from .models.nonparametric import KernelDiscriminant as KernelDiscriminant
from .models.nonparametric import NeighborsClassifier as NeighborsClassifier
from .models.tuning import Tuned as Tuned
from .storage import load as load
from .storage import save as save
from .studies import STUDIES as STUDIES
from .studies import run_study as run_study

__version__: str
