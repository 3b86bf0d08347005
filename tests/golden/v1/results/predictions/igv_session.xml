<?xml version='1.0' encoding='utf-8'?>
<Session genome="/tmp/golden/study/genome.fa.gz" locus="All" relativePath="true" version="8">
  <Resources>
    <Resource path="TFA.alpha.narrowPeak" name="TFA in alpha, sites" />
    <Resource path="TFA.beta.narrowPeak" name="TFA in beta, sites" />
    <Resource path="TFA.gamma.narrowPeak" name="TFA in gamma, sites" />
  </Resources>
</Session>
