"""`causal-imaging study`: experiments of many runs, and reports to lift into a manuscript."""

from causal_tools.study.ablation import ablation
from causal_tools.study.compare import compare
from causal_tools.study.crossval import crossval
from causal_tools.study.report import report
from causal_tools.study.shift import shift
from causal_tools.study.split import split

study = {command.__name__: command for command in (crossval, ablation, shift, compare, report, split)}
