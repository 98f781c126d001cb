"""Sets the sizes past which data is refused, since a damaged file could ask for anything."""

IMAGE_PIXELS = 80_000_000  # under Pillow's own limit, at which it only warns
RECORD_BYTES = 64_000_000  # of a record, a shard's member, an array's row or a line
CHUNK_BYTES = 1_000_000_000  # of an HDF5 chunk, which is unpacked whole for any row in it
ROW_GROUP_BYTES = 256_000_000  # of the images in a Parquet row group, which is read whole
CLASSES = 100_000  # more distinct labels than this are ids or measurements
VOCABULARY = 1 << 20  # a larger token was read at the wrong width
CLIP_SECONDS = 3600
COLUMNS = 200_000  # of a table; a colour image of 256 x 256 fits
# A compressed stream may unpack to this size, or to this many times its own if that is more.
UNPACKED_BYTES, UNPACKED_RATIO = 256_000_000, 100

BLOCK_BYTES = 8_000_000  # of a shard of records, which are streamed so much at a time
SCANNED_TOKEN_BYTES = 1_000_000_000  # past this, a sample of the tokens sizes their vocabulary
HELD_BYTES = 256_000_000  # a larger array stays on disk

BRACE_MEMBERS = 100_000  # the names that a pattern's braces may give
OBJECTS = 5_000_000  # of images that are separate objects
# Indexing tars in object storage takes a request for each sample, and those of one shard in turn.
REMOTE_TAR_SAMPLES, REMOTE_SHARD_SAMPLES = 200_000, 20_000
