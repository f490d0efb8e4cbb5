"""A plain parallel download: 16 ranges of 8 MiB at a time, into a file."""

import sys

import s3fs

store = s3fs.S3FileSystem(config_kwargs={"max_pool_connections": 16})
store.get_file(sys.argv[1], "copy", chunksize=8 << 20, max_concurrency=16)
