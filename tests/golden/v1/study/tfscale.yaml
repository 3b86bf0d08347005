# A simulated study: nothing here is real data.
genome: genome.fa.gz
samples: samples.csv
labels:
  width: 40
split:
  train: [chrA]
  validation: [chrB]
  test: [chrC]
  test_cells: [gamma]
training:
  window: 512
  max_steps: 400
  max_minutes: 1
  validations: 4
