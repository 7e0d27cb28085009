// From the model's outputs to ranked labels, enrolled classes included.

export const minus = (a, b) => a.map((value, i) => value - b[i]);
export const length = (vector) => Math.max(Math.sqrt(dot(vector, vector)), 1e-12);
const largest = (values) => values.reduce((best, value, i) => (value > values[best] ? i : best), 0);

function dot(a, b) {
  let sum = 0;
  for (let i = 0; i < a.length; i++) sum += a[i] * b[i];
  return sum;
}

function unit(vector) {
  const divisor = length(vector);
  return vector.map((value) => value / divisor);
}

/** `support` holds a prototype for each class and then, for a classifier, the centre and the damped directions. */
export function ranker({ classes, scoring }, support) {
  const { cosine, width, trained, scale, rivalWeight, offsets, familiarityWeights, thresholds } = scoring;
  const { multilabel, classThresholds } = scoring;
  const rows = Array.from({ length: support.length / width }, (_, i) => support.subarray(i * width, (i + 1) * width));
  const [centre, ...directions] = rows.slice(classes.length);

  function whitened(embedding) {
    if (!centre) return embedding;
    const centred = minus(unit(embedding), centre);
    const damped = centred.slice();
    for (const direction of directions) {
      const along = dot(centred, direction);
      for (let i = 0; i < width; i++) damped[i] -= along * direction[i];
    }
    return damped;
  }

  return ({ probabilities, embedding }) => {
    const damped = whitened(embedding);
    const point = cosine ? unit(damped) : damped;
    const score = (index) => (cosine ? dot(point, rows[index]) : -(length(minus(point, rows[index])) ** 2));
    const rival = trained ? rivalWeight * score(largest(probabilities)) : 0;
    const logits = classes.map((_, i) =>
      i < trained ? Math.log(Math.max(probabilities[i], 1e-30)) : scale * score(i) + offsets[i] - rival,
    );
    const best = largest(logits);
    const powers = logits.map((logit) => Math.exp(logit - logits[best]));
    const total = powers.reduce((sum, power) => sum + power);
    const shares = multilabel ? probabilities : powers.map((power) => power / total);
    const blandness = centre ? dot(unit(embedding), unit(centre)) : 0;
    const floored = shares.slice(0, trained).map((share) => Math.log(share + 1e-6));
    const lead = floored[best] - floored.reduce((sum, logit) => sum + logit, 0) / trained;
    const terms = [shares[best], score(best), blandness, lead, Math.log(length(damped))];
    const familiarity = best < trained ? dot(familiarityWeights, terms) : score(best);
    const ranked = classes.map((_, i) => i).sort((a, b) => shares[b] - shares[a]);
    const passing = ranked.filter((i) => classThresholds[i] > 0 && shares[i] >= classThresholds[i]);
    const answer = multilabel || !passing.length ? best : passing[largest(passing.map((i) => shares[i] / classThresholds[i]))];
    const label = (i) => ({ name: classes[i], confidence: shares[i] });
    const labels = [answer, ...ranked.filter((i) => i !== answer)].map(label);
    const chosen = (multilabel ? passing : [answer]).map(label);
    return { labels, best: labels[0], chosen, unknown: !(familiarity >= thresholds[best]) };
  };
}
