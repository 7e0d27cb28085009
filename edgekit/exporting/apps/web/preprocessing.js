// Crops, pads or stretches, and resizes, as training did. Browsers' own resizers differ, so the last step is ours.

import { decode } from "./decoding.js";

const MOST_OVERSAMPLING = 4; // a phone's canvas cannot hold a whole photo
const ONE = 1 << 22; // Pillow's weights are whole multiples of one over this

/** RGB bytes, row by row, from a Blob or from anything that a canvas can draw. */
export async function prepare(photo, { width: columns, height: rows, fit, margin, grey }) {
  const { data, width, height } = await decode(photo, MOST_OVERSAMPLING * Math.max(columns, rows));
  const shrinkings = [width / columns, height / rows];
  const [across, down] = [[width, columns], [height, rows]].map(([length, count]) => {
    if (fit === "pad") return filters(length, length, Math.max(roundToEven(length / Math.max(...shrinkings)), 1));
    return filters(length, fit === "stretch" ? length : count * Math.min(...shrinkings) * (1 - 2 * margin), count);
  });

  const narrowed = new Uint8ClampedArray(height * across.length * 3);
  for (let y = 0; y < height; y++) {
    across.forEach((filter, x) => blend(filter, data, 4 * y * width, 4, narrowed, 3 * (y * across.length + x)));
  }
  const pixels = new Uint8ClampedArray(rows * columns * 3).fill(grey);
  const [left, top] = [columns - across.length, rows - down.length].map((spare) => roundToEven(spare / 2));
  down.forEach((filter, y) => {
    for (let x = 0; x < across.length; x++) {
      blend(filter, narrowed, 3 * x, 3 * across.length, pixels, 3 * ((top + y) * columns + left + x));
    }
  });
  return new Uint8Array(pixels.buffer);
}

/** Mean colours on a 4 by 4 grid, which expose a wrong crop, turn or channel order. */
export function thumbnail(pixels, { width, height }) {
  const [sums, counts] = [Array(48).fill(0), Array(48).fill(0)];
  const cell = (position, length) => Math.floor((4 * position + 2) / length);
  pixels.forEach((value, index) => {
    const place = Math.floor(index / 3);
    const slot = 3 * (4 * cell(Math.floor(place / width), height) + cell(place % width, width)) + (index % 3);
    sums[slot] += value;
    counts[slot] += 1;
  });
  return sums.map((sum, slot) => sum / counts[slot]);
}

/** Antialiased bilinear filters that turn the middle `span` of `length` pixels into `count`. */
function filters(length, span, count) {
  const [start, end] = [(length - span) / 2, (length + span) / 2].map(Math.fround); // Pillow's box has single precision
  const step = Math.fround(end - start) / count;
  const reach = Math.max(step, 1);
  return Array.from({ length: count }, (_, index) => {
    const centre = start + (index + 0.5) * step;
    const first = Math.max(Math.trunc(centre - reach + 0.5), 0);
    const taps = Math.min(Math.trunc(centre + reach + 0.5), length) - first;
    const weights = Array.from({ length: taps }, (_, tap) => Math.max(1 - Math.abs(first + tap + 0.5 - centre) / reach, 0));
    const total = weights.reduce((sum, weight) => sum + weight);
    return { first, weights: weights.map((weight) => Math.trunc((weight / total) * ONE + 0.5)) };
  });
}

function blend({ first, weights }, source, start, step, target, at) {
  for (let channel = 0; channel < 3; channel++) {
    let sum = ONE / 2;
    for (let tap = 0; tap < weights.length; tap++) sum += weights[tap] * source[start + (first + tap) * step + channel];
    target[at + channel] = Math.floor(sum / ONE);
  }
}

function roundToEven(value) {
  return value % 1 === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
}
