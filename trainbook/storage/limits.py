"""The most that an input may hold. Each is far above real use, and keeps a wrong file from filling the memory."""

LONGEST_ROW = 10_000_000  # characters
MOST_COLUMNS = 5_000
MOST_CLASSES = 5_000
DEEPEST_NESTING = 100
MOST_YAML_VALUES = 1_000_000  # with each alias written out
LONGEST_YAML = 2_000_000  # characters
LONGEST_JSON = 500_000_000  # characters of a file that is one JSON value, and so is read whole
LARGEST_WORKBOOK = 1_000_000_000  # bytes, unpacked
