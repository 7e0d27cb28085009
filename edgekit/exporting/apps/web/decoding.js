// From a photo to its upright pixels, with the stored colour values that training saw.

// For each EXIF orientation from 1: where a step along the stored x axis goes, and one along y.
const TURNS = [[1, 0, 0, 1], [-1, 0, 0, 1], [-1, 0, 0, -1], [1, 0, 0, -1], [0, 1, 1, 0], [0, 1, -1, 0], [0, -1, -1, 0], [0, -1, 1, 0]];
const ORIENTATION_TAG = 0x0112;

const text = (bytes, start, length) => String.fromCharCode(...bytes.subarray(start, start + length));

/** ImageData, shrunk if its shorter side is longer than `shortestSide`. */
export async function decode(photo, shortestSide) {
  const head = photo instanceof Blob ? new Uint8Array(await photo.slice(0, 12).arrayBuffer()) : new Uint8Array();
  const [source, orientation] = text(head, 8, 4) === "WEBP" ? await withoutExif(photo) : [photo, 1];
  const bitmap = await createImageBitmap(source, { colorSpaceConversion: "none" }).catch((error) => {
    if (!/^ftyp(hei[cx]|hevc|mif1)/.test(text(head, 4, 8))) throw error;
    throw new Error("It is a HEIC photo, which this browser cannot decode. Save it as JPEG, or use Safari.");
  });
  const scale = Math.min(shortestSide / Math.min(bitmap.width, bitmap.height), 1);
  const stored = [bitmap.width, bitmap.height].map((length) => Math.round(length * scale));
  const [width, height] = orientation > 4 ? [stored[1], stored[0]] : stored;
  const pen = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  pen.fillStyle = "white"; // shows where the photo is transparent
  pen.fillRect(0, 0, width, height);
  pen.imageSmoothingQuality = "high";
  pen.setTransform(...(TURNS[orientation - 1] ?? TURNS[0]), width / 2, height / 2);
  pen.drawImage(bitmap, -stored[0] / 2, -stored[1] / 2, ...stored);
  bitmap.close();
  return pen.getImageData(0, 0, width, height);
}

/** Browsers turn other formats upright, but only some turn a WebP. So this hides its orientation, and returns it. */
async function withoutExif(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const view = new DataView(bytes.buffer);
  for (let at = 12, size; at + 8 <= bytes.length; at += 8 + size + (size % 2)) {
    size = view.getUint32(at + 4, true);
    if (text(bytes, at, 4) !== "EXIF") continue;
    const orientation = orientationIn(view, at + (text(bytes, at + 8, 4) === "Exif" ? 14 : 8));
    return [new Blob([bytes.fill(0, at + 8, at + 8 + size)]), orientation];
  }
  return [file, 1];
}

function orientationIn(view, start) {
  try {
    const isLittleEndian = view.getUint8(start) === "I".charCodeAt(0);
    const table = start + view.getUint32(start + 4, isLittleEndian);
    for (let entry = 0; entry < view.getUint16(table, isLittleEndian); entry++) {
      const at = table + 2 + 12 * entry;
      if (view.getUint16(at, isLittleEndian) === ORIENTATION_TAG) return view.getUint16(at + 8, isLittleEndian);
    }
  } catch {
    // Damaged EXIF data leaves the photo as it is stored.
  }
  return 1;
}
