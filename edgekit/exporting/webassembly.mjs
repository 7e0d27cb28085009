// Prints the median milliseconds of each ONNX file in onnxruntime-web, timed in turns on one thread.
import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";

const WARM_UP_MS = 1000; // until then, WebAssembly runs unoptimised code
const TIMED_MS = 1500;

ort.env.wasm.numThreads = 1;
const [height, width, ...files] = process.argv.slice(2);
const values = Uint8Array.from({ length: 3 * height * width }, () => 256 * Math.random());
const feeds = { pixels: new ort.Tensor("uint8", values, [1, Number(height), Number(width), 3]) };
const models = [];
for (const file of files) models.push({ session: await ort.InferenceSession.create(readFileSync(file)), times: [] });
for (const duration of [WARM_UP_MS, TIMED_MS]) {
  models.forEach((model) => (model.times = []));
  for (const end = performance.now() + duration; performance.now() < end || models[0].times.length < 3; ) {
    for (const { session, times } of models) {
      const start = performance.now();
      await session.run(feeds);
      times.push(performance.now() - start);
    }
  }
}
console.log(JSON.stringify(models.map(({ times }) => times.sort((a, b) => a - b)[times.length >> 1])));
