<?xml version='1.0' encoding='utf-8'?>
<Session genome="/tmp/golden/study/genome.fa.gz" locus="chrC:12825-14424" relativePath="true" version="8">
  <Resources>
    <Resource path="TFA.alpha.bw" name="TFA in alpha" />
    <Resource path="TFA.alpha.narrowPeak" name="TFA in alpha, sites" />
    <Resource path="TFA.beta.bw" name="TFA in beta" />
    <Resource path="TFA.beta.narrowPeak" name="TFA in beta, sites" />
    <Resource path="TFA.gamma.bw" name="TFA in gamma" />
    <Resource path="TFA.gamma.narrowPeak" name="TFA in gamma, sites" />
    <Resource path="TFB.alpha.bw" name="TFB in alpha" />
    <Resource path="TFB.alpha.narrowPeak" name="TFB in alpha, sites" />
    <Resource path="TFB.beta.bw" name="TFB in beta" />
    <Resource path="TFB.beta.narrowPeak" name="TFB in beta, sites" />
    <Resource path="TFB.gamma.bw" name="TFB in gamma" />
    <Resource path="TFB.gamma.narrowPeak" name="TFB in gamma, sites" />
  </Resources>
</Session>
