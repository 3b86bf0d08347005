# A human dataset with all of its files on S3, for a cluster without a shared filesystem.
# Replace the bucket and file names here and in s3.csv, and then run:
#   tfscale submit train -c jobs/s3.yaml --address http://127.0.0.1:8265 --workdir s3://your-bucket/work
version: 1
genome: s3://your-bucket/hg38.fa.gz
blacklist: s3://your-bucket/hg38-blacklist.v2.bed.gz
samples: s3.csv
labels:
  width: 100
# `split` has no regions, so the test regions default to chr1, chr8 and chr21.
split:
  test_cells: [MCF-7]
training:
  members: 2
