# The ChIP-exo study of the Leopard paper (Li and Guan, Genome Research, 2021), on hg19. Each
# network is trained and tested in one cell type. GR was assayed in two cell types, so it has two TF
# names: GR-IMR-90 and GR-K562.
#
# Every path in this file and in chip-exo.csv is a placeholder for a file that you supply:
#   dnase/  DNase-seq coverage, as described in leopard.yaml
#   exo/    ChIP-exo peaks: CTCF from Rhee and Pugh 2011 (MACE); NR2F2, ER and EP300 from Serandour
#           et al. 2013 (MACS); GR from Starick et al. 2015 (GEM)
version: 1
genome: hg19.fa.gz
samples: chip-exo.csv
# EP300 has no motif.
motifs:
  database: HOCOMOCOv11_core_HUMAN_mono_meme_format.meme
  names: {NR2F2: COT2, ER: ESR1, GR-IMR-90: GCR, GR-K562: GCR}
# If the peak files contain single-base events, label 20 bases around each event:
# labels:
#   width: 20
split:
  test: [chr1, chr8, chr21]
network:
  architecture: leopard
training:
  recipe: paper
