# The GNet paper's main study, on hg38, with ENCODE's peaks and signal p-value tracks.
#
# Every path in this file and in gnet.csv is a placeholder for a file that you supply. The paper has
# 53 ChIP-seq datasets (21 in GM12878, 20 in K562 and 12 in HeLa-S3), which its Table S1 lists, and
# six ATAC-seq datasets. gnet.csv has seven of the ChIP-seq datasets and all six ATAC-seq datasets;
# add the others. One network is trained for each name in the `tf` column, so give a TF a different
# name in each cell type, as in CTCF-K562.
version: 1
genome: hg38.fa.gz
samples: gnet.csv
motifs:
  database: HOCOMOCOv11_core_HUMAN_mono_meme_format.meme
network:
  architecture: gnet
# `split` has no regions, so this recipe splits the windows at random.
training:
  recipe: paper
