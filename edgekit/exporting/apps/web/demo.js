const byId = (id) => document.getElementById(id);
const [still, video] = [byId("still"), byId("video")];
let classifier;
let turn = 0; // counts what the user has asked for, so that a late result of something earlier is dropped
let wantsCamera = false;

function say(text, tone = "") {
  byId("status").textContent = text;
  byId("status").className = tone;
}

async function answer(photo, ownTurn) {
  const start = performance.now();
  const { labels, chosen, unknown } = await classifier.classify(photo);
  if (ownTurn !== turn) return;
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

const stopTracks = (stream) => stream?.getTracks().forEach((track) => track.stop());

function setCamera(isWanted) {
  wantsCamera = isWanted;
  stopTracks(video.srcObject);
  video.srcObject = null;
  video.hidden = true;
  byId("camera").textContent = isWanted ? "Stop the camera" : "Use the camera";
}

/** Starts something new in place of whatever is going on. */
async function begin(work, failure) {
  const ownTurn = ++turn;
  byId("result").hidden = true;
  say("");
  try {
    await work(ownTurn);
  } catch (error) {
    if (ownTurn !== turn) return;
    setCamera(false);
    byId("result").hidden = true;
    say(`${failure}: ${error.message}`, "bad");
  }
}

async function show(file, ownTurn) {
  setCamera(false);
  URL.revokeObjectURL(still.src);
  still.src = URL.createObjectURL(file);
  still.hidden = false;
  await answer(file, ownTurn);
}

async function toggleCamera(ownTurn) {
  setCamera(!wantsCamera);
  if (!wantsCamera) return;
  if (!navigator.mediaDevices) throw new Error("The camera needs https, or localhost.");
  const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
  if (ownTurn !== turn) return stopTracks(stream);
  video.srcObject = stream;
  [video.hidden, still.hidden] = [false, true];
  await video.play();
  while (ownTurn === turn) {
    await answer(video, ownTurn);
    await new Promise(requestAnimationFrame);
  }
}

function onFileChosen({ target }) {
  const [file] = target.files;
  target.value = ""; // or choosing the same photo again would be no change
  if (file) begin((ownTurn) => show(file, ownTurn), "Cannot read that photo");
}

async function start() {
  const { Classifier } = await import("./classifier.js").catch((error) => {
    throw new Error(`${error.message} Run npm install in this folder, and serve it.`);
  });
  classifier = await Classifier.load();
  const [{ passed, checks }, { p50Ms }] = [await classifier.selfTest(), await classifier.benchmark(20)];
  byId("facts").textContent = `${classifier.classes.length} classes · model ${p50Ms.toFixed(1)} ms`;
  byId("test").textContent = passed ? "Self-test passed" : `Self-test failed: ${checks.find((c) => !c.passed).name}`;
  byId("test").className = passed ? "good" : "bad";
  byId("file").onchange = onFileChosen;
  byId("choose").onclick = () => byId("file").click();
  byId("camera").onclick = () => begin(toggleCamera, "No camera");
  byId("choose").disabled = byId("camera").disabled = false;
  say("");
}

start().catch((error) => say(`Cannot start: ${error.message}`, "bad"));
