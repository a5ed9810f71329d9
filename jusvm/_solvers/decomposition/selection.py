"""Which block solver suits a device, a problem's size and the width of its batch."""

from ..._core.placement import get_placement
from .admm import ADMM, ConditionalADMM
from .block import BlockSolver
from .mosaic import MosaicSMO
from .smo import SMO

# A wider batch shares each SMO launch among its fits, whereas ADMM inverts a block for each.
_MAX_ADMM_BATCH_SIZE = 8
_MAX_NEWTON_ROWS = 256
_HALF_BLOCK = SMO.block_size // 2


def select_block_solver(
    row_count: int, use_pallas: bool, batch_size: int = 1, may_be_ill_conditioned: bool = True
) -> BlockSolver:
    is_cpu = get_placement().is_cpu
    if not (is_cpu or use_pallas or batch_size > _MAX_ADMM_BATCH_SIZE):
        return ADMM()
    is_large = row_count > 4 * SMO.block_size
    if is_cpu and not (may_be_ill_conditioned or is_large) and row_count > _HALF_BLOCK:
        # With few free support vectors, computing the block's matrix dominates an iteration.
        # An ill-conditioned fit needs the full block and frequent Newton steps.
        block_size = _HALF_BLOCK if row_count > SMO.block_size else SMO.block_size
        return SMO(block_size, 2 * block_size)
    # Where one block holds the whole problem, an outer iteration is cheap and Newton runs sooner.
    max_inner_steps = 256 if row_count <= SMO.block_size else 2048
    # With fewer rows, the extra pass over the block's matrix costs more than it saves.
    over_relaxation = 1.25 if is_cpu and is_large else 1
    smo = (MosaicSMO if use_pallas and not is_cpu else SMO)(
        max_inner_steps=max_inner_steps, over_relaxation=over_relaxation
    )
    # Newton's method alone copes with this few rows, which saves compiling ADMM.
    if row_count <= _MAX_NEWTON_ROWS or not may_be_ill_conditioned:
        return smo
    return ConditionalADMM(block_size=smo.block_size, fallback=smo, over_relaxation=over_relaxation)
