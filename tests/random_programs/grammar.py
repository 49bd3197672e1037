"""The forms that expressions and simple statements take. A `{name}` is in `WORDS` or `Expressions`.

Each is valid whatever fills its holes: divisors are not zero, indices that could fault are wrapped, and
nothing reads the bits of a NaN. Vectors have the type and the width that are being asked for.
"""


def forms(text):
    return [form.strip() for line in text.strip().splitlines() for form in line.split(" ; ")]


SIGNED = ["i8", "i16", "i32", "i64"]
INTEGERS = [*SIGNED, "u8", "u16", "u32", "u64"]
FLOATS = ["f16", "bf16", "f32", "f64"]
NUMBERS = INTEGERS + FLOATS

# These serve vectors and typed scalars alike.
LANEWISE = forms("""
    ({value} + {operand}) ; ({operand} - {value}) ; ({value} * {operand}) ; {other}.cast({T})
    {value}.simd_min({operand}) ; {value}.simd_max({operand}) ; {mask}.select({value}, {operand})
    ({value} if {condition} else {value}) ; ({value} + {mask}.cast({T})) ; {other}.cast({T})
    {value}.simd_clamp(1, 100) ; ({value} ** 3)
""")
INTEGER_LANEWISE = forms("""
    ({value} & {operand}) ; ({value} | {operand}) ; ({value} ^ {operand}) ; (~{value})
    ({value} << {operand}) ; ({value} >> {operand}) ; ({value} // {divisor}) ; ({value} % {divisor})
    {value}.div_trunc({divisor}) ; {value}.rem_trunc({divisor}) ; {value}.wrapping_neg()
    {value}.saturating_add({operand}) ; {value}.saturating_sub({operand})
    {value}.abs_diff({operand}).cast({T}) ; {value}.{bit_method}().cast({T})
""")
SIGNED_LANEWISE = forms("(-{value}) ; abs({value}) ; {value}.signum()")
FLOAT_LANEWISE = forms("""
    ({value} / {operand}) ; {value}.mul_add({operand}, {operand}) ; abs({value}).sqrt() ; {value}.recip()
    {value}.{rounding}() ; {value}.{rounding}() ; {value}.copysign(no_nan({value}))
""")
LONG_FLOAT_LANEWISE = forms("({value} // {operand}) ; ({value} % {operand}) ; {value}.rem_trunc({operand})")
MATH = forms("""
    {value}.exp() ; {value}.exp2() ; abs({value}).ln() ; {value}.log2() ; {value}.tanh() ; {value}.erf()
    abs({value}).rsqrt() ; {value}.sin() ; {value}.cos() ; {value}.{function}() ; {value}.{function}()
    {value}.{of_two}({operand})
""")

# These serve vectors and masks alike.
SWIZZLES = forms("""
    {same}.reverse() ; {same}.rotate_elements_left({lane}) ; {same}.rotate_elements_right({lane})
    {same}.shift_elements_left({lane}, {element}) ; {same}.shift_elements_right({lane}, {element})
    {same}.shuffle_xor({lane}) ; {same}.swizzle({permutation}) ; {resized}.resize({N}, {element})
    ws.concat_swizzle({same}, {same}, {picks_of_two}) ; {same}.interleave({same})[{bit}]
    {same}.deinterleave({same})[{bit}] ; {same}.replace({any_lane}, {element})
    {same}.swizzle_dyn({lanes}) ; {same}.swizzle_dyn({lanes}) ; {resized}.swizzle_dyn({lanes})
""")
LONG_SWIZZLES = forms("{same}.compress({mask}, {element}) ; {same}.expand({mask}, {element})")
FOLDS = forms("""
    {value}.reduce_{fold}(group={group}) ; {value}.scan_{scan}({scan_options})
    {value}.scan_{scan}({scan_options}) ; {value}.reduce_arg{extreme}(group={group}).cast({T})
    {mask}.count(group={group}).cast({T}) ; ws.scan(compose, ({value}, {value}), (1, 0), {scan_options})[1]
    ws.reduce(compose, ({value}, {value}), (1, 0), group={group})[1]
""")
SORTS = forms("ws.sort({value}, {sort_options}) ; ws.sort({other}, {value}, {sort_options})[1]")

SCALARS = forms("""
    {vector}.reduce_{fold}() ; {vector}.reduce_{fold}() ; {resized}.reduce_{fold}() ; {vector}[{any_lane}]
    i64({integer}).cast({T}) ; {readable}[{row}, {varying} * 7]
""")
COMPARISONS = forms("({value} {comparison} {operand}) ; ({other} {comparison} {zero_to_five})")
MASKS = forms("""
    ({mask} & {mask}) ; ({mask} | {mask}) ; ({mask} ^ {mask}) ; (~{mask}) ; ({mask} == {mask})
    Mask[{N}].first_n({integer} * {zero_to_five}) ; ({mask} if {condition} else {mask})
    {mask}.{vote}(group={group}) ; {float}.{float_test}() ; ({mask} ^ {boolean})
""")

# Untyped ints stay far from overflow, since variables are cut down whenever they are assigned.
UNTYPED = forms("""
    ({integer} + {integer}) ; ({integer} - {integer}) ; ({integer} * {integer}) ; (-{integer})
    ({integer} // {nonzero}) ; ({integer} % {nonzero}) ; ({integer} ^ {integer}) ; ({integer} >> 1)
    ({integer} & {integer}) ; ({integer} << {zero_to_five}) ; abs({integer}) ; ws.cdiv({integer}, {nonzero})
    min({integer}, {integer}) ; max({integer}, {integer}, {integer}) ; tick({integer})
    ({integer} if {condition} else {integer}) ; ({integer} or {integer}) ; ({integer} and {integer})
    ({integer} + (not {condition})) ; (n0 and {integer} // n0) ; int({integer} * 0.75)
    {vector_mask}.count() ; {vector_mask}.first_set() ; {vector_mask}.last_set()
    {any_vector}.reduce_arg{extreme}() ; int({any_scalar}.cast(i8))
""")
SIMPLE_CONDITIONS = forms("""
    {varying} + w {comparison} {integer} + 2 ; {varying} & 1 ; {few} == {bit} ; {varying} & 2 ; flag
    {varying} > {zero_to_five} ; {varying} {comparison} {integer} ; w % 3 == {bit}
""")
CONDITIONS = forms("""
    ({condition} and {condition}) ; ({condition} or {condition}) ; (not {condition})
    ({condition} or tick({integer}) > 2) ; ({condition} and tick({integer}) & 1)
    {integer} {comparison} {varying} {comparison} {integer} ; -3 < tick({varying}) <= {integer} != {varying}
    {few} in (0, 3, {integer}) ; (n1 != 0 and {integer} % n1 == 0) ; {vector_mask}[{any_lane}]
    {vector_mask}.{vote}() ; {any_scalar} {comparison} {zero_to_five}
""")
RANGES = forms("""
    range({few}) ; range({few} - 1, {integer} & 3) ; range({few}, 7, 3)
    range({few}, ({integer} & 3) - 2, -1) ; range(4, {few} * 2 - 2, -2) ; range(2) ; range(3, 0, -2)
    range({few}, {few}, 1 if {condition} else -1) ; reversed(range(1, {varying} & 7, 2))
    ws.range(3) ; ws.range(2, -2, -2) ; ws.range({bit}) ; (n1, {integer} % 5)
""")

LOADS = forms("""
    {V}.load({readable}[{line}], {fill}{load_mask}) ; {V}.load({readable}[{line}], {fill}{load_mask})
    {V}.load({readable}{tile}, {fill}{load_mask}, shape={tile_shape}) ; {V}.from_slice({readable}[{row}])
    {V}.gather({readable}[{line}], {indices}, {fill}{any_mask})
    {V}.gather({readable}, ({row_indices}, {indices}), {fill}{any_mask})
    {V}.gather({readable}[{row}], {run_indices}, {fill}{any_mask}, run=4)[{zero_to_five} % 4]
""")
STORES = forms("""
    {same}.store({writable}[{line}]{load_mask}) ; {same}.copy_to_slice({writable}[{row}])
    {same}.store({writable}{tile}{load_mask}, shape={tile_shape}) ; {writable}[{row}, {varying}] = {element}
    {same}.scatter({writable}[{line}], {distinct_indices}{any_mask}, unique=True)
    ws.scatter_run([{same}, {same}], {writable}[{row}], {distinct_indices} * 2{any_mask}, unique=True)
""")
# These rule out wide loads and stores for their width.
SCATTERS_WITH_DUPLICATES = forms("""
    {same}.scatter({writable}[{line}], {indices}{any_mask}) ; {same}.scatter({writable}[{row}], {lanes})
    {same}.scatter({writable}, ({row_indices}, {indices}){any_mask})
    ws.scatter_run([{same}, {same}], {writable}[{row}], {run_indices}{any_mask})
""")
# Old values are used only where one lane of one warp reaches each element.
ATOMICS = forms("""
    ws.atomic_{commuting}({writable}[{line}], {indices}, {operand}{any_mask})
    ws.atomic_{total}, {indices}, {operand}{any_mask}) ; ws.atomic_{total}, {few}, {element})
    digest = mix(digest, ws.atomic_{update}({writable}[{row}], {distinct_indices}, {operand}{any_mask}))
    digest = mix(digest, ws.atomic_{update}({writable}, ({row}, {varying}), {element}{order}))
    digest = mix(digest, ws.atomic_cas({writable}[{row}], {distinct_indices}, {zero_to_five}, {operand})[0])
    digest = mix(digest, ws.atomic_load({writable}[{row}], {indices}{any_mask}))
""")
BLOCK_FOLDS = forms("""
    {value}.reduce_{fold}(block=True) ; {value}.scan_{scan}(exclusive={truth}, block=True)
    i64({value}.reduce_arg{extreme}(block=True)) ; i64({mask}.count(block=True))
    ws.scan(compose, ({value}, {value}), (1, 0), block=True)[1]
""")

# With two axes. A form that names no other shape serves any.
AXIS_FOLDS = forms("""
    {value}.scan_{scan}(exclusive={truth}, axis={axis}) ; {value}.scan_{scan}(exclusive={truth}, axis={axis})
    ws.scan(compose, ({value}, {value}), (1, 0), exclusive={truth}, axis={axis})[1]
    ws.scan(leaning({captured}), {value}, {constant}, exclusive={truth}, axis={axis})
    ws.scan(in_segments, ({mask}, {value}), (False, 0), exclusive={truth}, axis={axis})[1]
    ({value} - {value}.reduce_{fold}(axis={axis}, keepdims=True))
    ({value} + {value}.reduce_{fold}(keepdims=True))
""")
# `$` is the keywords that name the lines.
REDUCTIONS = forms("""
    {value}.reduce_{fold}($) ; {value}.reduce_{fold}($) ; {value}.reduce_sum($) ; {mask}.count($).cast({T})
    {value}.reduce_arg{extreme}($).cast({T}) ; ws.reduce(compose, ({value}, {value}), (1, 0), $)[1]
    ws.reduce(leaning({captured}), {value}, {constant}, $)
""")
VOTES = forms("{mask}.{vote}($) ; ws.reduce(in_segments, ({mask}, {other}), (False, 0), $)[0]")
MATRIX_MASKS = forms("""
    ({mask} & {spread_mask}) ; ({spread_mask} | {mask}) ; ({mask} ^ {boolean}) ; (~{mask}) ; {by_position}
    {by_position} ; ({mask} if {condition} else {mask}) ; {float}.{float_test}()
    {mask}.{vote}(group={group})
""")
WINDOW_LOADS = forms("""
    {V}.load({readable}{window}, {fill}{load_mask}) ; {V}.load({readable}{window}, {fill}{load_mask}, at={at})
    {V}.load({readable}{window}) ; {V}.gather({readable}, ({index_pair}), {fill}{any_mask})
""")
WINDOW_STORES = forms("""
    {same}.store({writable}{window}{load_mask}) ; {same}.store({writable}{window}{load_mask}, at={at})
    {same}.store({writable}{window}) ; {same}.scatter({writable}, ({index_pair}){any_mask})
    {same}.scatter({writable}, ({distinct_pair}){any_mask}, unique=True)
""")
WINDOW_ATOMICS = forms("""
    ws.atomic_{commuting}({writable}, ({index_pair}), {operand}{any_mask})
    digest = mix(digest, ws.atomic_{update}({writable}, ({distinct_pair}), {operand}{any_mask}))
""")

# These work on a row of any width.
WIDE_ROWS = forms("""
    {V}.iota() ; ({value} + {V}.iota()) ; {value}.replace({any_lane}, {element})
    ({value} - {value}.reduce_{fold}()) ; ({value} * {value}[{any_lane}])
""")
WIDE_SCANS = forms("""
    {value}.scan_{scan}(exclusive={truth}) ; {value}.scan_{scan}(exclusive={truth})
    ws.scan(leaning({captured}), {value}, {constant}, exclusive={truth})
    ws.scan(compose, ({value}, {value}), (1, 0), exclusive={truth})[1]
""")
GROUP_FOLDS = forms("""
    {value}.reduce_{fold}(group={group}) ; {value}.scan_{scan}(exclusive={truth}, group={group})
    {value}.reduce_arg{extreme}(group={group}).cast({T}) ; {mask}.count(group={group}).cast({T})
    ws.reduce(leaning({captured}), {value}, {constant}, group={group})
""")
WIDE_MASKS = forms("""
    ({mask} & {mask}) ; ({mask} ^ {mask}) ; (~{mask}) ; ({mask} if {condition} else {mask})
    Mask[{N}].first_n({any_lane}) ; (Simd[i32, {N}].iota() {comparison} {any_lane}) ; ({mask} ^ {boolean})
""")
ROW_TOTALS = forms("""
    {value}.reduce_{fold}() ; {value}.reduce_sum() ; {value}[{any_lane}] ; i64({mask}.count())
    i64({value}.reduce_arg{extreme}()) ; ws.reduce(leaning({captured}), {value}, {constant})
    ws.reduce(compose, ({value}, {value}), (1, 0))[1]
""")

# In these each element chooses, and may choose a Python number.
PATHS = forms("""
    ({value} if {mask} else {value}) ; ({value} + ({value} if {condition} else {zero_to_five}) * 3)
    max({value}, {value}) ; ({value} - (bool({mask} and {value} > 1) + {few})) ; ({value} * min({value}, 2))
""")
INTEGER_PATHS = forms("({value} // v0.cast({T}) if v0.cast({T}) > 0 else {value}) ; ({value} or {value})")
FLOAT_PATHS = forms("({value} + ((0.1 if {mask} else {value}) * 3 - {few} / 7)) ; ({value} * ({few} / 3))")
# `$` is 0 for one element.
FAULTS = forms("assert $ != 0 ; n1 = 7 // int($) ; digest = mix(digest, table[6 + ($ == 0).cast(i32)])")

WORDS = {
    "axis": "0 1 0 1 -1 -2",
    "bit": "0 1",
    "bit_method": "count_ones leading_zeros trailing_zeros leading_ones reverse_bits swap_bytes",
    "commuting": "add min max and or xor",
    "comparison": "< <= > >= < > == !=",
    "extreme": "min max",
    "float_test": "is_nan is_finite is_normal is_subnormal is_infinite",
    "function": "tan asin acos atan sinh cosh ln_1p exp_m1 erfc cbrt sigmoid",
    "mask_query": "any all count first_set last_set",
    "nonzero": "2 3 4 7 -2 -3",
    "of_two": "atan2 hypot powf",
    "rounding": "floor ceil trunc round round_ties_even fract",
    "scan": "sum sum min max",
    "truth": "True False",
    "update": "add min max and or xor exchange",
    "vote": "any all",
    "zero_to_five": "0 1 2 3 4 5",
}
