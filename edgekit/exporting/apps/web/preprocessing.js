// Crops, pads or stretches, and resizes, as training did. Browsers' own resizers differ, so the last step is ours.

const MOST_OVERSAMPLING = 4; // a phone's canvas cannot hold a whole photo

/** RGB bytes, row by row, from a Blob or from anything that a canvas can draw. */
export async function prepare(photo, { width: columns, height: rows, fit, margin, grey }) {
  const bitmap = await createImageBitmap(photo, { colorSpaceConversion: "none" }); // it follows the EXIF orientation
  const { data, width, height } = drawn(bitmap, MOST_OVERSAMPLING * Math.max(columns, rows));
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

function drawn(bitmap, shortestSide) {
  const scale = Math.min(shortestSide / Math.min(bitmap.width, bitmap.height), 1);
  const [width, height] = [bitmap.width, bitmap.height].map((length) => Math.round(length * scale));
  const pen = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  pen.fillStyle = "white"; // shows where the photo is transparent
  pen.fillRect(0, 0, width, height);
  pen.imageSmoothingQuality = "high";
  pen.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return pen.getImageData(0, 0, width, height);
}

/** Antialiased bilinear filters that turn the middle `span` of `length` pixels into `count`. */
function filters(length, span, count) {
  const reach = Math.max(span / count, 1);
  return Array.from({ length: count }, (_, index) => {
    const centre = (length - span) / 2 + ((index + 0.5) * span) / count;
    const first = Math.max(Math.trunc(centre - reach + 0.5), 0);
    const taps = Math.min(Math.trunc(centre + reach + 0.5), length) - first;
    const weights = Array.from({ length: taps }, (_, tap) => Math.max(1 - Math.abs(first + tap + 0.5 - centre) / reach, 0));
    const total = weights.reduce((sum, weight) => sum + weight);
    return { first, weights: weights.map((weight) => weight / total) };
  });
}

function blend({ first, weights }, source, start, step, target, at) {
  for (let channel = 0; channel < 3; channel++) {
    let sum = 0;
    for (let tap = 0; tap < weights.length; tap++) sum += weights[tap] * source[start + (first + tap) * step + channel];
    target[at + channel] = sum;
  }
}

function roundToEven(value) {
  return value % 1 === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
}
