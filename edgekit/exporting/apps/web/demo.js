const byId = (id) => document.getElementById(id);
const [still, video] = [byId("still"), byId("video")];
let classifier;

function say(text, tone = "") {
  byId("status").textContent = text;
  byId("status").className = tone;
}

async function answer(photo) {
  const start = performance.now();
  const { labels, chosen, unknown } = await classifier.classify(photo);
  byId("latency").textContent = `${(performance.now() - start).toFixed(0)} ms`;
  byId("label").textContent = unknown ? "Unknown" : chosen.map(({ name }) => name).join(", ") || "No label";
  byId("remark").textContent = unknown ? "Probably none of its classes. The nearest are:" : "";
  const rows = labels.slice(0, 3).map(({ name, confidence }) => {
    const row = byId("row").content.cloneNode(true);
    row.querySelector(".name").textContent = name;
    row.querySelector(".share").textContent = `${(100 * confidence).toFixed(0)}%`;
    row.querySelector(".bar").style.width = `${100 * confidence}%`;
    return row;
  });
  byId("ranking").replaceChildren(...rows);
  byId("result").hidden = false;
}

function stopCamera() {
  video.srcObject?.getTracks().forEach((track) => track.stop());
  video.srcObject = null;
  video.hidden = true;
  byId("camera").textContent = "Use the camera";
}

async function choose(file) {
  stopCamera();
  URL.revokeObjectURL(still.src);
  still.src = URL.createObjectURL(file);
  still.hidden = false;
  await answer(file);
  say("");
}

async function toggleCamera() {
  if (video.srcObject) return stopCamera();
  if (!navigator.mediaDevices) throw new Error("The camera needs https, or localhost.");
  const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
  video.srcObject = stream;
  [video.hidden, still.hidden] = [false, true];
  byId("camera").textContent = "Stop the camera";
  say("");
  await video.play();
  while (video.srcObject === stream) {
    await answer(video);
    await new Promise(requestAnimationFrame);
  }
}

const failing = (what) => (error) => {
  byId("result").hidden = true;
  say(`${what}: ${error.message}`, "bad");
};

async function start() {
  const { Classifier } = await import("./classifier.js");
  classifier = await Classifier.load();
  const [{ passed, checks }, { p50Ms }] = [await classifier.selfTest(), await classifier.benchmark(20)];
  byId("facts").textContent = `${classifier.classes.length} classes · model ${p50Ms.toFixed(1)} ms`;
  byId("test").textContent = passed ? "Self-test passed" : `Self-test failed: ${checks.find((c) => !c.passed).name}`;
  byId("test").className = passed ? "good" : "bad";
  byId("file").onchange = ({ target }) => target.files[0] && choose(target.files[0]).catch(failing("Cannot read that photo"));
  byId("choose").onclick = () => byId("file").click();
  byId("camera").onclick = () => toggleCamera().catch(failing("No camera"));
  byId("choose").disabled = byId("camera").disabled = false;
  say("");
}

start().catch(failing("Cannot start. Run npm install in this folder, and serve it"));
