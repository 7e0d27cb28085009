import * as ort from "onnxruntime-web/wasm";
import { prepare, thumbnail } from "./preprocessing.js";
import { length, minus, ranker } from "./ranking.js";

/** Labels photos in the browser. Make one with `Classifier.load()`. */
export class Classifier {
  #read;
  #manifest;
  #session;
  #support;
  #rank;
  #lastRun = Promise.resolve();

  /** `folder` is the address at which you serve `model/`. */
  static async load(folder = new URL("model/", import.meta.url)) {
    const base = new URL(String(folder).replace(/\/?$/, "/"), location.href);
    const read = async (name) => {
      const response = await fetch(new URL(name, base));
      if (!response.ok) throw new Error(`Cannot load ${response.url} (${response.status}).`);
      return response;
    };
    const manifest = await (await read("manifest.json")).json();
    const [model, support] = await Promise.all(
      [manifest.model, "support.bin"].map(async (name) => (await read(name)).arrayBuffer()),
    );
    return new Classifier(read, manifest, await ort.InferenceSession.create(model), new Float32Array(support));
  }

  constructor(read, manifest, session, support) {
    this.#read = read;
    this.#manifest = manifest;
    this.#session = session;
    this.#support = support;
    this.#rank = ranker(manifest, support);
  }

  get classes() {
    return this.#manifest.classes;
  }

  /** Takes a File, a Blob, an image, a video or a canvas. Resolves to `{ labels, best, chosen, unknown }`. */
  async classify(photo) {
    return this.#rank(await this.#run(await prepare(photo, this.#manifest.preprocessing)));
  }

  /** Whether this browser decodes, crops and computes as the export did. Resolves to `{ passed, checks }`. */
  async selfTest() {
    const { preprocessing, selfTest: expected } = this.#manifest;
    const checks = [];
    const check = (name, error, tolerance) => checks.push({ name, error, tolerance, passed: error <= tolerance });
    const widestGap = (ours, theirs) => minus(ours, theirs).reduce((most, gap) => Math.max(most, Math.abs(gap)), 0);
    for (const image of expected.images) {
      const pixels = await prepare(await (await this.#read(image.file)).blob(), preprocessing);
      check(image.file, widestGap(thumbnail(pixels, preprocessing), image.thumbnail), expected.tolerances.pixel);
    }
    const { probabilities, embedding } = await this.#run(await this.#referencePixels());
    check("probabilities", widestGap(probabilities, expected.probabilities), expected.tolerances.probability);
    const distance = length(minus(embedding, expected.embedding)) / length(expected.embedding);
    check("embedding", distance, expected.tolerances.embedding);
    const sum = this.#support.reduce((total, value) => total + Math.abs(value), 0);
    check("support.bin", Math.abs(sum / expected.supportSum - 1), 1e-5);
    return { passed: checks.every(({ passed }) => passed), checks };
  }

  /** Times the model alone. Resolves to `{ p50Ms, p99Ms }`. */
  async benchmark(runs = 50) {
    const pixels = await this.#referencePixels();
    const times = [];
    for (let run = -3; run < runs; run++) {
      const start = performance.now();
      await this.#run(pixels);
      if (run >= 0) times.push(performance.now() - start);
    }
    times.sort((a, b) => a - b);
    return { p50Ms: times[Math.floor(runs / 2)], p99Ms: times[Math.floor(runs * 0.99)] };
  }

  async #referencePixels() {
    return new Uint8Array(await (await this.#read("reference/pixels.bin")).arrayBuffer());
  }

  async #run(pixels) {
    const { height, width } = this.#manifest.preprocessing;
    // A session serves one call at a time.
    const run = this.#lastRun.then(() => this.#session.run({ pixels: new ort.Tensor("uint8", pixels, [1, height, width, 3]) }));
    this.#lastRun = run.catch(() => {});
    const { probabilities, embedding } = await run;
    return { probabilities: probabilities?.data ?? [], embedding: embedding.data };
  }
}
