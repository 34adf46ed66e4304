"""The part of the linear-time solver that its posteriors depend on."""

from typing import Protocol

from workbench.core.arithmetic import Arithmetic
from workbench.core.inputs import Array
from workbench.core.types import Number
from workbench.kernels.periods import Circle
from workbench.kernels.state_space import StateSpace
from workbench.solvers.protocol import ModelSpec
from workbench.solvers.state_space.binning import Bins
from workbench.solvers.state_space.chain import Chain
from workbench.solvers.state_space.layout import SiteLayout


class SolverContext(Protocol):
    """Implemented by `MarkovSolver`, whose module imports those of the posteriors."""

    problem: ModelSpec
    arithmetic: Arithmetic
    system: StateSpace
    unit: Number  # the dynamics run in u = x·unit
    circle: Circle | None
    layout: SiteLayout
    chain: Chain
    ties: Bins | None  # if tied observations are merged in `layout`

    @property
    def typical_weight(self) -> float: ...

    def build_chain(self, layout: SiteLayout, extra_sites: Array | None = None) -> Chain: ...
