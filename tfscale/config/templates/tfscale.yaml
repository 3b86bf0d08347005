# A tfscale job file. Each path is relative to this file, or is an s3:// URL.
version: 1
genome: genome.fa.gz
samples: samples.csv
# blacklist: blacklist.bed.gz     # regions to exclude from the loss and the metrics

# motifs:
#   database: motifs.meme         # MEME, JASPAR, HOMER and others; most useful for TFs with few peaks

labels:
  width: 100                      # bases labeled bound around each summit; remove to use whole peaks

# Regions are 1-based and inclusive. Without regions, training uses a default split and prints it.
# split:
#   train: [chr2, chr3, chr4:1-90000000]
#   validation: [chr5]
#   test: [chr1, chr8, chr21]
#   test_cells: [MCF-7]           # cells whose peaks are used only for scoring

# training:
#   max_minutes: 30
#   seed: 0

# compute:
#   device: auto                  # auto, cpu or gpu
