# A simulated study: nothing here is real data.
genome: genome.fa.gz
samples: signal.csv
labels:
  width: 40
split:
  train: [chrA]
  validation: [chrB]
  test: [chrC]
training:
  max_steps: 400
  max_minutes: 1
  validations: 4
