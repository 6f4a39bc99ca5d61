"""Every limit on HCL input. Each is far above what real files need."""

# Characters in one file, or bytes in one that a function reads.
MAX_SOURCE_SIZE = 8 << 20
# Names, numbers, pieces of text and punctuation marks in one file.
MAX_TOKENS = 500_000
# How many tokens a number with a fraction or an exponent counts as.
LONG_NUMBER_TOKENS = 8
# Blocks, brackets and directives inside one another; also collections inside a value.
MAX_NESTING = 64
# Operators, calls and brackets inside one another, all counted. Well within Python's stack.
MAX_EVALUATION_DEPTH = 128
# A number lies between two to the power of minus and plus this: about 1e-1233 to 1e1233.
MAX_NUMBER_BITS = 4096
MAX_NUMBER_LENGTH = 2000
# Nomad has the same limit.
MAX_RANGE_LENGTH = 1024
MAX_BCRYPT_COST = 14
MAX_RSA_KEY_BITS = 8192
MAX_REGEX_MEMORY = 1 << 20

# The work allowed to one scope and its children. A unit is one element of a collection, or
# a few characters of a string, each time it is read or made: well under a microsecond.
MAX_WORK = 6_000_000
CHARACTERS_PER_UNIT = 8
# The costs below are in those units.
# One expression evaluated, or one iteration of a loop.
STEP_COST = 8
# A function call, an error that is caught, or a block that `dynamic` makes.
CALL_COST = 40
# Computing with or printing a number that is not a small whole one.
LONG_NUMBER_COST = 200
# One of bcrypt's rounds, of which it makes two to the power of its cost; one RSA decryption.
BCRYPT_ROUND_COST = 100
RSA_COST = 250_000
