# The GNet paper's cross-species study: 15 human datasets, and 18 mouse datasets from the same TF
# families. Add the datasets to cross-species-human.csv and cross-species-mouse.csv, and give each
# TF the same name in both sample sheets. Every path is a placeholder for a file that you supply.
#
# Train on each species, evaluate both models on each species, and combine the results:
#   for s in human mouse; do tfscale submit train -c cross-species-$s.yaml --out $s-model; done
#   for s in human mouse; do
#     tfscale submit evaluate -c cross-species-$s.yaml --model human-model --model mouse-model --out on-$s
#   done
#   tfscale table on-human on-mouse
version: 1
genome: hg38.fa.gz
samples: cross-species-human.csv
network:
  architecture: gnet
split:
  test: [chr1, chr8]
