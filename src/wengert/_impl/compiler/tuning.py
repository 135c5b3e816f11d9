"""The numbers that were chosen by measuring. Work is counted in additions of scalars.

None changes what a program means. Some set the order of long sums, and so their last bits.
"""

# Simplification

SHORT_ROW = 128  # up to this length, adding up a row's lanes costs more than multiplying them
MOST_UPDATES = 8  # that one array is described by
SPARSENESS_FOR_ONE_PASS = 4  # an array is this many times larger than its one update
SPARSENESS_FOR_SEVERAL_PASSES = 32  # or than its updates, if they are gone over often
HEAVY_ELEMENT = 4096  # elements in one value, from which a loop is worth running on its own
MOST_COLUMNS = 8  # of an array that is kept as its columns
SHORTEST_COLUMN = 16
NARROW_OPERAND = 1 << 10  # elements, from which a product's operand is not widened beforehand
GATHERED_REPEATS = 4  # of each element, from which a function of it is computed before a gather
MOST_WIDENED = 16  # elements that a scatter converts, for each one that it updates

# Work on constants alone

PREPARED_WORK = 1 << 17  # less is done at each call
PREPARED_BYTES = 64 << 20  # that a compiled function keeps, beyond the size of a closed-over array
PREPARED_OWN_BYTES = 1 << 20  # of what comes from no such array

# Blocks

TABLE_ELEMENTS = 1 << 20  # a smaller array stays in the cache
TABLE_RATIO = 8  # a table is this many times larger than what it is made from
DEEPEST_TABLE = 256  # the longest inner axis of a product that is computed again
MOST_TABLE_READERS = 12  # of a table that is computed again, unless it is trivial or cheap
TRIVIAL_TABLE = 8  # the cost of one element
CHEAP_TABLE = 64
UNCACHED_BYTES = 32 << 20  # from here, such a cost is no more than that of reading the element
TABLE_BLOCK_BYTES = 256 << 10
PARTIAL_TOTALS_BYTES = 16 << 20  # for all the tasks of a stage
LONGEST_STAGE = 600  # equations, which keeps the search linear
MASKED_WORK = 1 << 26  # from which it pays to compile a block for several widths
MASKED_WIDTHS = 4  # or twice as many, for 16 times that work
WORK_PER_MOVE = 12  # that a loop does, for each element that its blocks leave out of place
FEWEST_BLOCKED_STEPS = 4
WIDEST_IN_LANES = 256  # elements for each row, in values that have the rows as their last axis
BLOCK_ELEMENTS = 512  # in a loop's usual value
BLOCKED_PRODUCT_ROWS = 64

# Repeated stretches
FEWEST_SHARED = 1000  # equations that calls must save, or none is made
SHORTEST_STRETCH = 48  # equations. The longest is about three times that.
NEAR_ANCHORS = 16  # a value that is read within so many might have stayed in the cache
SHARED_VALUE_BYTES = 256 << 10  # the largest mean size of a function's values

# Lowering

DEEPEST_EXPRESSION = 96  # nested operations, which bounds recursion and the size of a kernel
COSTLIEST_EXPRESSION = 1000
CACHE_BYTES = 1 << 20  # a larger array that is stored has to come back from memory
REPEATED_COST = 2  # the most work that is done again each time an element is broadcast
TRANSPOSED_SIDE = 8  # from this side and size, transposing in registers beats gathering
TRANSPOSED_SIZE = 1 << 13
MOST_MOVED = 100  # equations that go ahead of an update for one read, which keeps the search linear
UNROLLED_REDUCTION = 4  # reductions this short are plain arithmetic
LONGEST_CHAIN = 1024  # additions into one accumulator, which bounds the rounding error
ROW_BLOCK = 4096  # the elements of one partial result, along a row
COLUMN_BLOCK = 256  # and down a column
WIDE_COLUMN_BLOCK = 16  # long rows that are read side by side, which prefetching can follow
COMPUTED_OPERAND = 1 << 16  # elements, from which a product computes its operand block by block
PACKED_BYTES = 32 << 20  # of operands that are packed ahead of one loop
COMPUTED_COST = 8  # of one such element, at most
THREADED_REDUCTION = 1 << 16  # elements
THREADED_SEQUENCE = 1 << 17  # elements of a running total or a scatter, which take one at a time
SEQUENCE_BLOCK = 1 << 13  # the fewest of those in one task
MOST_COPIES = 128  # of a scatter's target, one for each task
UPDATES_PER_COPY = 16  # for each element of such a copy
UPDATES_PER_OWNED_COPY = 6  # or of one of a few copies, each of which threads share by targets

# The schedule

MOST_MEMBERS = 16  # of a group
MOST_EXPRESSIONS = 400  # in one kernel
MOST_STATEMENTS = 32
MOST_STREAMS = 12  # buffers that one kernel walks through
FEWEST_PARTS = 8  # into which the rows of a group can be cut
TILE_BYTES = 192 << 10  # what a tile touches, to stay in the second-level cache
LOCAL_BYTES = 512 << 10  # of scratch memory, for the buffers that exist one tile at a time
TASK_WORK = 1 << 17  # the least work that pays for a task of the pool
THREADED_WORK = 1 << 21  # with less, moving data between cores costs more than they save
GROUP_TASKS = 16  # at least, where there is the work for them, so that threads finish together
LONG_TASK_WORK = 1 << 19  # more tasks than that have this much each
AMPLE_TASKS = 128  # with fewer rows, a further axis is cut too
MOST_GROUP_TASKS = 1024  # unless the cache calls for more
SCALAR_SLOWNESS = 8  # of a loop that takes one element at a time
LIKELY_STEPS = 32  # of a while loop
REORDERED_BYTES = 256 << 20  # of temporaries, in a block whose loops are moved side by side
SHARED_MATRIX_BYTES = 64 << 10  # a larger right operand is too costly to pack for every tile
COMPACT_ROW_BYTES = 256  # a right operand with rows this short needs no packing
MATMUL_ROWS = 48  # the fewest rows of a tile that keep a matrix product efficient
TRANSPOSED_ROWS = 16  # that a transposition turns over at once
MOST_CARRIED = 64  # vectors that a loop keeps in registers. LLVM is slow to place more.
LONGEST_FUNCTION = 250  # steps
WIDEST_STRIDE = 4  # up to this, a strided access is whole vectors and a shuffle
TASK_SCRATCH_BYTES = 64 << 20  # for the temporaries of a loop whose steps run on threads
UNOPTIMISED_WORK = 12  # that each operand of a step adds, in code that is not optimised
NEGLIGIBLE = 20  # one part in so many of a program's time
SHORTEST_COLD = 100  # operands of steps. Fewer compile sooner than a further part would.

# Emission
MOST_INLINED_GROUPS = 32  # in one block. More are called, so that equal ones share their code.
ALWAYS_INLINED_WORK = 1 << 7

INLINED_WORK = 1 << 13  # inside a loop, a group this small costs less than calling it would
MOST_LOOP_TASKS = 256
COPY_TASK_BYTES = 256 << 10
LONGEST_RUN = 24  # steps in one basic block
LONGEST_RUN_IN_LOOP = 200
HOT_WORK = 1 << 18  # a kernel that does less, and only once, is kept short to compile
LONG_OPERATION = 12  # the cost from which an operation takes LLVM a millisecond or more
MOST_INLINED = 12  # such operations in one function
SCALAR_SIZE = 3  # up to this many elements, shuffles would cost more than vectors save
WIDEST_TRANSPOSED_BLOCK = 8  # a larger one takes LLVM three times as long, for little gain
TIMED_WORK = 1 << 14  # inside a loop, a profile has no entry for a step that does less
BRIEF_WORK = 1 << 16  # a program that does less keeps the GIL

# Shared routines

FIRST_LEVEL_BYTES = 24 << 10  # of an operand that stays in the first-level cache
MATMUL_TASK_WORK = 1 << 17  # the fewest multiplications that pay for a task
THREADED_PRODUCT = 1 << 22  # less gains less from threads than its readers lose by fetching it
PREFETCH_BYTES = 1024  # ahead along a row that comes from memory
PREFETCH_ROWS = 8  # the processor's own prefetcher does not follow short pieces of distant rows
SORT_TASK_KEYS = 1 << 14  # the fewest keys of one row that pay for a task
SORT_STACK_BYTES = 1024  # each sort in a function takes up to this much of its stack
SELECTION_TASK_ELEMENTS = 1 << 14
MOST_SELECTION_TASKS = 1024
THREADED_FFT_BYTES = 512 << 10
FFT_TASK_ELEMENTS = 8192
MOST_FFT_TASKS = 1024
# From here it has threads, which our spinning workers would hinder.
LAPACK_THREADED_BYTES = 32 << 10
LAPACK_TASK_BYTES = 32 << 10  # a batch of smaller matrices goes to our pool
LAPACK_LEAST_BYTES = 512  # even the smallest matrix costs as much as this
MOST_LAPACK_TASKS = 1024
LAPACK_SCRATCH_BYTES = 256 << 10  # for one task
FEWEST_BATCHED = 8  # matrices, from which each gets a lane of a vector instead of a call of LAPACK
BATCHED_ORDER = 32  # the longest that the shorter side of such a matrix may be
BATCHED_ROWS = 2048  # and the longer one
BATCHED_ELEMENTS = 1 << 14  # in one operand or result, so that a vector of them stays in the cache
BATCHED_PANEL_ROWS = 48  # from here, several reflectors are applied in one pass
BATCHED_TASK_WORK = 1 << 15  # operations on vectors
MOST_BATCHED_TASKS = 1024
OWN_LU_ORDER = 160  # up to here, one matrix is factored sooner than LAPACK would
