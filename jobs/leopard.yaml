# The main study of the Leopard paper (Li and Guan, Genome Research, 2021): 10 TFs in 13 cell types,
# on hg19.
#
# Every path in this file and in leopard.csv is a placeholder for a file that you supply:
#   dnase/  coverage of the ENCODE-DREAM challenge's DNase-seq alignments, one row per replicate
#   gem/    peaks called by GEM (--s 2000000000 --k_min 6 --k_max 13) from ENCODE's ChIP-seq; the
#           paper's Supplemental Table S9 lists the accessions
#
# The paper's Supplemental Table S2 lists its 51 experiments, of which 23 are for testing. The TF
# and cell pairs in leopard.csv, and the test cells below, are NOT from that table: they are a
# starting point that is modeled on the challenge. To match the table, edit leopard.csv and set
# split.test_cells_by_tf.
version: 1
genome: hg19.fa.gz
samples: leopard.csv
motifs:
  database: HOCOMOCOv11_core_HUMAN_mono_meme_format.meme
# For the paper's alternative labels, which are motif matches inside conservative peaks:
# labels:
#   motif_p_value: 0.01
accessibility:
  reference: dnase/liver.bw
# Each ensemble member gets its own random division of the other 20 chromosomes into a training half
# and a validation half.
split:
  test: [chr1, chr8, chr21]
  test_cells: [liver, iPSC, PC-3]
network:
  architecture: leopard
training:
  recipe: paper
  crisscross: true
