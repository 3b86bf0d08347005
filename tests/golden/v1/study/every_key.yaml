version: 1
genome: s3://lab/genome.fa
samples: s3://lab/samples.csv
blacklist: s3://lab/blacklist.bed
accessibility: {normalise: quantile, reference: s3://lab/reference.bw, average: s3://lab/average.bw}
reads: {min_mapq: 10, longest_fragment: 700}
split:
  train: [chrA]
  validation: [chrB:1-20000]
  test: [chrC]
  validation_cells: [beta]
  test_cells: [gamma]
  test_cells_by_tf: {TFA: [alpha]}
labels: {width: 60, motif_p_value: 0.001}
calls: {precision: 0.8}
motifs: {database: s3://lab/motifs.jaspar, names: {TFA: MA0001}}
network: {architecture: leopard-200bp, accessibility: true, difference_channel: false,
  tag_counts: true, attention: none, gates: false, features: one_hot}
training: {recipe: default, window: 256, shift: 50, batch_size: 8, learning_rate: 0.002,
  weight_decay: 0.1, beta1: 0.8, beta2: 0.99, peak_share: 0.3, open_share: 0.4, depth_jitter: 0.1,
  accessibility_noise: 0.2, swapped_share: 0.1, windows_per_site: 3, max_steps: 100,
  max_minutes: 7, validations: 3, patience: 2, checkpoint_minutes: 1, seed: 5, members: 2,
  trials: 1, crisscross: true}
compute: {device: cpu, workers: 2, shard_bases: 4096, tile_bases: 2048}
buckets: {lab: {endpoint: "https://s3.example.org", profile: lab, anonymous: false}}
