# The mouse job of the cross-species study. cross-species-human.yaml has the instructions.
version: 1
genome: mm10.fa.gz
samples: cross-species-mouse.csv
network:
  architecture: gnet
split:
  test: [chr1, chr8]
